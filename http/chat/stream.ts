import pTimeout from 'p-timeout';
import type { ConversationEvent } from '../../client/index.js';
import type { RequestContext } from '../endpoint.js';
import { HttpError } from '../errors.js';
import { AUTHORIZATION_LIFETIME_MS, createSseResponse } from '../sse.js';
import type { AssistantMessage } from './assistant-message.js';
import { ChunkWriter, type ClientPart } from './chunk-writer.js';
import type { ChatTranscript } from './transcript.js';
import type { Chunk } from './ui-message.js';

/** Once a call waits, how long its step's other calls get to reach their own waits, so that all are shown together. */
const GATE_TIMEOUT_MS = 1000;

export interface StreamTarget {
  /** Returns the message to stream, or undefined while the user's message is queued. */
  findReply(): AssistantMessage | undefined;
  /** The parts of that message that the browser has already. */
  clientParts?: ClientPart[];
  /** A resumed stream goes on to later messages, and stays open while a call waits for someone else. */
  isResumed?: boolean;
}

/** Responds with a UI message stream. Disconnecting from it does not affect the turn. */
export function streamChat(context: RequestContext, transcript: ChatTranscript, target: StreamTarget): Response {
  const response = createSseResponse(context.http, async (stream, controller) => {
    const writeChunks = (chunks: Chunk[]) =>
      stream.write(chunks.map((chunk) => `data: ${JSON.stringify(chunk)}\n\n`).join(''));
    // The SDK's client does not reconnect when a stream closes, so the grant is checked again instead.
    const authorizationTimer = setInterval(async () => {
      if (!(await context.isAccessUnchanged()))
        controller.abort(new HttpError('unauthorized', 'The grant has changed.'));
    }, AUTHORIZATION_LIFETIME_MS);
    try {
      // Sends the headers, which some servers hold until the first byte of the body.
      await stream.write(': open\n\n');
      for await (const chunks of generateChunks(transcript, target, controller.signal))
        if (chunks.length > 0) await writeChunks(chunks);
    } catch (error) {
      if (stream.aborted) return;
      await writeChunks([{ type: 'error', errorText: context.handleError(error).message }]);
    } finally {
      clearInterval(authorizationTimer);
    }
    await stream.write('data: [DONE]\n\n');
  });
  response.headers.set('x-vercel-ai-ui-message-stream', 'v1');
  return response;
}

/**
 * Yields chunks until the message ends or a call waits for a person. The SDK's client sends a decision only after the
 * stream has closed.
 */
async function* generateChunks(
  transcript: ChatTranscript,
  { findReply, clientParts, isResumed }: StreamTarget,
  signal: AbortSignal,
): AsyncGenerator<Chunk[]> {
  const events = new EventQueue(transcript.log.follow(signal));
  let writer: ChunkWriter | undefined;
  let gateDeadline: number | undefined;
  try {
    for (;;) {
      const message = writer?.message ?? findReply();
      if (message) writer ??= new ChunkWriter(message, clientParts);
      const openReply = transcript.lastReply?.ending ? undefined : transcript.lastReply;
      const waitingCalls = openReply?.waitingCalls ?? [];
      gateDeadline = waitingCalls.length > 0 ? (gateDeadline ?? Date.now() + GATE_TIMEOUT_MS) : undefined;
      const gateTimeoutMs = gateDeadline && openReply?.hasUngatedCalls ? gateDeadline - Date.now() : 0;

      if (writer?.message.ending) {
        const nextReply = isResumed && transcript.replies[transcript.replies.indexOf(writer.message) + 1];
        yield [...writer.writeChanges()];
        if (nextReply) {
          writer = new ChunkWriter(nextReply);
          continue;
        }
        if (!isResumed || !transcript.hasQueuedMessages) return yield [...writer.writeEnd()];
      } else if (gateTimeoutMs <= 0) {
        const waitsForCaller = waitingCalls.some((call) => call.canBeAnswered);
        if (writer) yield [...writer.writeChanges()];
        if (writer && (isResumed ? waitsForCaller : waitingCalls.length > 0)) return yield [...writer.writeEnd()];
        if (waitsForCaller)
          throw new HttpError(
            'conflict',
            'The message is queued behind a call that waits. Load the chat to answer it.',
          );
      }

      // Deltas that only extend the last part are written without comparing the step again.
      for (let event; (event = await events.take(gateTimeoutMs > 0 ? gateTimeoutMs : Infinity));) {
        const appendedText = transcript.addEvent(event);
        if (appendedText === undefined || gateTimeoutMs > 0) break;
        if (appendedText && writer?.message === transcript.lastReply) yield [writer!.writeDelta(appendedText)];
      }
      await transcript.removeAnsweredCalls();
    }
  } finally {
    events.close();
  }
}

/** Reads events with a timeout, without losing the one that arrives after it. */
class EventQueue {
  #nextResult?: Promise<IteratorResult<ConversationEvent>>;

  constructor(private readonly events: AsyncGenerator<ConversationEvent>) {}

  /** Resolves with undefined if no event arrives within `timeoutMs`. */
  async take(timeoutMs: number): Promise<ConversationEvent | undefined> {
    this.#nextResult ??= this.events.next();
    const result = await pTimeout(this.#nextResult, { milliseconds: timeoutMs, message: false });
    if (result) this.#nextResult = undefined;
    return result?.value;
  }

  /** A pending read ends when the events' signal aborts. */
  close(): void {
    void this.events.return(undefined);
  }
}
