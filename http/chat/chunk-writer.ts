import { stringify } from 'safe-stable-stringify';
import type { AssistantMessage } from './assistant-message.js';
import {
  hasOutput,
  isTextPart,
  isToolPart,
  type Approval,
  type Chunk,
  type ReplyMetadata,
  type StepPart,
  type TextPart,
  type ToolPart,
} from './ui-message.js';

/** A part as the browser has it. Only the fields that the request's schema checks can be relied on. */
export type ClientPart = StepPart | { type: 'step-start' };

const FINISH_REASONS: Record<string, string> = {
  max_tokens: 'length',
  model_context_window_exceeded: 'length',
  refusal: 'content-filter',
  interrupted: 'interrupted',
};

const isEqual = (left: unknown, right: unknown) => left === right || stringify(left) === stringify(right);

/** Produces the chunks that make the browser's copy of one assistant message equal to `message`. */
export class ChunkWriter {
  #metadata?: ReplyMetadata;
  #stepCount = 0;
  /** The browser's parts in its last step, which is the only one that can be reset. */
  #stepParts: StepPart[] = [];
  #needsReset: boolean;
  /** The browser's calls in earlier steps that have no output. */
  readonly #earlierCalls = new Map<string, ToolPart>();

  /** `clientParts` are the parts that the browser has already. */
  constructor(
    readonly message: AssistantMessage,
    clientParts: ClientPart[] = [],
  ) {
    for (const part of clientParts) {
      if (part.type === 'step-start') this.#startStep();
      else this.#stepParts.push(part);
    }
    // The browser cannot append to a part that an earlier stream opened.
    this.#needsReset = this.#stepParts.some((part) => 'state' in part && part.state?.endsWith('streaming'));
  }

  *writeChanges(): Generator<Chunk> {
    const { id, metadata, stepCount, calls } = this.message;
    if (!this.#metadata) yield { type: 'start', messageId: id, messageMetadata: metadata };
    if (this.#stepCount > 0) yield* this.#updateStep();
    while (this.#stepCount < stepCount) {
      if (this.#stepCount > 0) yield { type: 'finish-step' };
      yield { type: 'start-step' };
      this.#startStep();
      yield* this.#updateStep();
    }
    for (const [callId, sentPart] of this.#earlierCalls) {
      const part = calls.get(callId)?.toPart();
      if (!part || !hasOutput(part)) continue;
      // A chunk with an input would add the call to the last step.
      yield* updateToolPart({ ...sentPart, input: part.input }, part);
      this.#earlierCalls.delete(callId);
    }
    if (this.#metadata && !isEqual(this.#metadata, metadata))
      yield { type: 'message-metadata', messageMetadata: metadata };
    this.#metadata = metadata;
  }

  /** Replaces `writeChanges` if `text` was appended to the last part and nothing else has changed. */
  writeDelta(text: string): Chunk {
    const part = this.#stepParts.at(-1) as TextPart | ToolPart;
    if (isToolPart(part)) {
      part.rawInput += text;
      return { type: 'tool-input-delta', toolCallId: part.toolCallId, inputTextDelta: text };
    }
    part.text += text;
    return { type: `${part.type}-delta`, id: this.#getPartId(this.#stepParts.length - 1), delta: text };
  }

  /** Only a completed turn has the `finishReason` `stop`. One that ends early and was not interrupted is an error. */
  *writeEnd(): Generator<Chunk> {
    const { status, stopReason, error } = this.message.metadata;
    const reasonsByStatus: Record<string, string> = { completed: 'stop', waiting: 'tool-calls', failed: 'error' };
    const finishReason = reasonsByStatus[status] ?? FINISH_REASONS[stopReason ?? ''] ?? 'other';
    yield { type: 'finish-step' };
    if (finishReason === 'interrupted') yield { type: 'abort', reason: error?.message };
    yield { type: 'finish', finishReason };
    if (error && finishReason !== 'interrupted') yield { type: 'error', errorText: error.message };
  }

  #startStep(): void {
    for (const part of this.#stepParts.splice(0))
      if (isToolPart(part) && !hasOutput(part)) this.#earlierCalls.set(part.toolCallId, part);
    this.#needsReset = false;
    this.#stepCount++;
  }

  #getPartId(partIndex: number): string {
    return `${this.#stepCount - 1}.${partIndex}`;
  }

  *#updateStep(): Generator<Chunk> {
    const parts = this.message.getStepParts(this.#stepCount - 1);
    if (this.#needsReset || !this.#stepParts.every((sentPart, index) => canUpdatePart(sentPart, parts[index]))) {
      yield { type: 'reset-step' };
      [this.#stepParts, this.#needsReset] = [[], false];
    }
    for (const [index, part] of parts.entries()) {
      const sentPart = this.#stepParts[index];
      if (isToolPart(part)) yield* updateToolPart(sentPart as ToolPart | undefined, part);
      else if (isTextPart(part)) yield* updateTextPart(sentPart as TextPart | undefined, part, this.#getPartId(index));
      else if (!sentPart) yield part;
    }
    this.#stepParts = parts;
  }
}

/** Whether chunks other than `reset-step` can change `sentPart` into `part`. */
function canUpdatePart(sentPart: StepPart, part: StepPart | undefined): boolean {
  if (!part || sentPart.type !== part.type) return false;
  if (isTextPart(part)) {
    const { state, text } = sentPart as TextPart;
    return state === 'streaming' ? part.text.startsWith(text) : part.state === 'done' && part.text === text;
  }
  if (!isToolPart(part)) return isEqual(sentPart, part);
  const { toolCallId, state, rawInput = '', approval } = sentPart as ToolPart;
  if (toolCallId !== part.toolCallId || (approval && !part.approval)) return false;
  return part.state !== 'input-streaming' || (state === part.state && part.rawInput!.startsWith(rawInput));
}

function* updateTextPart(sentPart: TextPart | undefined, part: TextPart, id: string): Generator<Chunk> {
  const { type, text, state, citations } = part;
  if (!sentPart) yield { type: `${type}-start`, id };
  const delta = text.slice(sentPart?.text.length);
  if (delta) yield { type: `${type}-delta`, id, delta };
  if (state === 'done' && (sentPart?.state ?? 'streaming') === 'streaming')
    yield { type: `${type}-end`, id, citations };
}

function* updateToolPart(sentPart: ToolPart | undefined, part: ToolPart): Generator<Chunk> {
  const { toolCallId, state, providerExecuted, input, approval, output, errorText } = part;
  const identity = { toolCallId, toolName: part.type.slice('tool-'.length), providerExecuted };
  if (state === 'input-streaming') {
    if (!sentPart) yield { type: 'tool-input-start', ...identity };
    const inputTextDelta = part.rawInput!.slice(sentPart?.rawInput?.length);
    if (inputTextDelta) yield { type: 'tool-input-delta', toolCallId, inputTextDelta };
    return;
  }
  // This chunk puts the part in the state `input-available`, and removes any output.
  const needsInput =
    !sentPart ||
    sentPart.state === 'input-streaming' ||
    !isEqual(sentPart.input, input) ||
    (hasOutput(sentPart) && state !== sentPart.state) ||
    (state === 'input-available' && (sentPart.state !== state || sentPart.providerExecuted !== providerExecuted));
  if (needsInput) yield { type: 'tool-input-available', ...identity, input };
  const hasChanged = needsInput || sentPart.state !== state || !isEqual(sentPart.approval, approval);
  if (approval && hasChanged) yield* updateApproval(sentPart?.approval, approval, toolCallId, !hasOutput(part));
  if (
    !hasChanged &&
    isEqual(sentPart.output, output) &&
    sentPart.errorText === errorText &&
    providerExecuted === sentPart.providerExecuted
  )
    return;
  if (state === 'output-available') yield { type: 'tool-output-available', toolCallId, providerExecuted, output };
  if (state === 'output-error') yield { type: 'tool-output-error', toolCallId, providerExecuted, errorText };
  if (state === 'output-denied') yield { type: 'tool-output-denied', toolCallId };
}

/** With `setsState`, it writes at least the chunk that puts the part in its approval state. */
function* updateApproval(
  sent: Approval | undefined,
  approval: Approval,
  toolCallId: string,
  setsState: boolean,
): Generator<Chunk> {
  if (!setsState && isEqual(sent, approval)) return;
  const { id: approvalId, descriptor, requestReason, isAutomatic, approved, reason } = approval;
  // A response sets `approved` and `reason`, and keeps the other fields.
  if (approved === undefined || !isEqual({ ...sent, approved, reason: reason ?? sent?.reason }, approval)) {
    const request = { approvalDescriptor: descriptor, reason: requestReason, isAutomatic };
    yield { type: 'tool-approval-request', approvalId, toolCallId, ...request };
  }
  if (approved !== undefined) yield { type: 'tool-approval-response', approvalId, approved, reason };
}
