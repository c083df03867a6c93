import { createHash } from 'node:crypto';
import { posix } from 'node:path';
import type { BetaContentBlockParam } from '@anthropic-ai/sdk/resources/beta';
import { getMimeType } from 'hono/utils/mime';
import type { EventLog } from '../../client/events/event-log.js';
import type { ConversationEvent } from '../../client/index.js';
import { isDelta } from '../../protocol/journal/deltas.js';
import { hasPermission, type Access } from '../access.js';
import { canSeeSubAgentCalls } from '../projection.js';
import { AssistantMessage } from './assistant-message.js';
import { ToolCall, type CallEvent, type EventOf } from './tool-call.js';
import type { ReplyMetadata, StaticPart, UIMessage } from './ui-message.js';
import { toUserPart } from './user-parts.js';

interface UserMessage {
  role: 'user';
  id: string;
  turn: number;
  content: BetaContentBlockParam[];
}

type MessageEvent = Omit<UserMessage, 'role'>;

/**
 * Folds a conversation's events into the UI messages that one caller may see. The history, a stream and a resumed
 * stream all come from it. Like `projection.ts`, it copies only the fields that it names.
 */
export class ChatTranscript {
  /** Each assistant message so far, including those that were set aside. */
  readonly replies: AssistantMessage[] = [];
  readonly #messages: (UserMessage | AssistantMessage)[] = [];
  readonly #queuedMessages = new Map<string, UserMessage>();
  readonly #repliesByMessageId = new Map<string, AssistantMessage>();
  /** For a message that a rewind sent, the id of its first version, which the browser keeps using. */
  readonly #originalIds = new Map<string, string>();
  readonly #calls = new Map<string, ToolCall>();
  readonly #filesById = new Map<string, StaticPart>();

  /** `filesUrl` is followed by a file's id in the URL of a file that code execution returned. */
  constructor(
    readonly log: EventLog,
    private readonly access: Access,
    private readonly filesUrl = '',
  ) {}

  get lastReply(): AssistantMessage | undefined {
    return this.replies.at(-1);
  }

  get hasQueuedMessages(): boolean {
    return this.#queuedMessages.size > 0;
  }

  /** Undefined while the message is queued. */
  findReplyTo(messageId: string): AssistantMessage | undefined {
    return this.#repliesByMessageId.get(messageId);
  }

  /** Adds the events that the journal has and that were not added yet. */
  async addRecordedEvents(): Promise<void> {
    for await (const event of this.log.readRecorded()) this.addEvent(event);
    await this.removeAnsweredCalls();
  }

  /** A parent has no event for the result of a sub-agent's outside tool, so this reads the sub-agent's state. */
  async removeAnsweredCalls(): Promise<void> {
    const calls = this.lastReply?.subAgentCalls;
    for (const { id, wait } of calls?.values() ?? [])
      if (wait?.type === 'waiting' && !(await this.log.isCallPending(wait))) calls!.delete(id);
  }

  /** Returns a string if `event` only appends that text to the last part of `lastReply`. */
  addEvent(event: ConversationEvent): string | undefined {
    const reply = this.lastReply;
    if (isDelta(event)) return reply && !reply.ending ? reply.addDelta(event) : '';
    switch (event.type) {
      case 'queued':
        this.#queuedMessages.set(event.id, this.#toUserMessage(event));
        break;
      case 'message':
        this.#addMessage(event);
        break;
      case 'rewind':
        for (const { id, replaces } of event.messages)
          this.#originalIds.set(id, this.#originalIds.get(replaces) ?? replaces);
        while ((this.#messages.at(-1)?.turn ?? -1) >= event.fromTurn) this.#messages.pop();
        break;
      case 'file': {
        const filename = posix.basename(event.path);
        const mediaType = getMimeType(filename)?.split(';')[0] ?? 'application/octet-stream';
        const url = this.filesUrl + encodeURIComponent(event.fileId);
        this.#filesById.set(event.fileId, { type: 'file', mediaType, filename, url });
        break;
      }
      case 'reset':
        reply?.discardDraft();
        break;
      case 'reply':
        reply?.discardDraft();
        if (event.kept)
          for (const call of reply?.addReply(event, this.#filesById) ?? []) this.#calls.set(call.id, call);
        break;
      case 'notice':
        if (reply && (event.topic === 'retry' || (event.topic === 'fork' && reply.ending?.status !== 'completed')))
          reply.ending = undefined;
        break;
      case 'end':
        reply?.discardDraft();
        // A turn that only finishes a server call has no message, and does not change how the previous one ended.
        if (reply?.turn === event.turn) reply.ending = this.#toEnding(event);
        break;
      case 'approval':
      case 'escalation':
      case 'decision':
      case 'withdrawn':
      case 'waiting':
      case 'started':
      case 'result':
        this.#addCallEvent(event);
        break;
      default:
    }
    return undefined;
  }

  toUIMessages(): UIMessage[] {
    const messages = [...this.#messages];
    // The SDK sends decisions only from the last message, so a reply that waits for the caller follows the queue.
    const waitsForCaller =
      messages.at(-1) === this.lastReply && this.lastReply?.waitingCalls.some((call) => call.canBeAnswered);
    messages.splice(messages.length - (waitsForCaller ? 1 : 0), 0, ...this.#queuedMessages.values());
    return messages.map((message) =>
      message.role === 'user'
        ? { id: message.id, role: message.role, parts: message.content.map(toUserPart) }
        : message.toUIMessage(),
    );
  }

  #toUserMessage({ id, turn, content }: MessageEvent): UserMessage {
    return { role: 'user', id: this.#originalIds.get(id) ?? id, turn, content };
  }

  /** Consecutive messages of one turn share their reply. */
  #addMessage(event: MessageEvent): void {
    const previousReply = this.lastReply;
    const openReply = previousReply?.turn === event.turn && !previousReply.ending ? previousReply : undefined;
    openReply?.discardDraft();
    const reply = openReply?.hasSteps === false ? openReply : new AssistantMessage(this.access, event.id, event.turn);
    if (reply === openReply) this.#messages.pop();
    else this.replies.push(reply);
    if (openReply?.hasSteps) {
      openReply.ending = { status: 'continued', stopReason: null, error: null };
      for (const [id, call] of openReply.subAgentCalls) reply.subAgentCalls.set(id, call);
    }
    // A fork clears the content of a message that the API rejected.
    if (event.content.length > 0) this.#messages.push(this.#toUserMessage(event));
    this.#messages.push(reply);
    this.#queuedMessages.delete(event.id);
    this.#repliesByMessageId.set(event.id, reply);
  }

  #addCallEvent(event: CallEvent): void {
    if (!('conversation' in event) || event.conversation === this.log.id)
      return this.#calls.get(event.call)?.addEvent(event);
    const calls = this.lastReply?.subAgentCalls;
    if (!calls || !canSeeSubAgentCalls(this.access)) return;
    // Two sub-agents can have the same call id.
    const id = `${event.call}@${createHash('sha256').update(event.conversation).digest('hex').slice(0, 8)}`;
    const call = calls.get(id) ?? new ToolCall(this.access, id, event.tool);
    call.addEvent(event);
    if (call.wait) calls.set(id, call);
    else calls.delete(id);
  }

  #toEnding({ status, stopReason, error }: EventOf<'end'>): ReplyMetadata {
    if (!error) return { status, stopReason, error };
    const message = hasPermission(this.access, 'inspect') ? error.message : `The turn ${status} (${error.kind}).`;
    return { status, stopReason, error: { kind: error.kind, message } };
  }
}
