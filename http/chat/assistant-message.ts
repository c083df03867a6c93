import type { DeltaEvent } from '../../protocol/journal/deltas.js';
import { hasPermission, type Access } from '../access.js';
import { toStepItems, type StepItem } from './reply-parts.js';
import { ToolCall, type EventOf } from './tool-call.js';
import {
  isTextPart,
  isToolPart,
  type ReplyMetadata,
  type StaticPart,
  type StepPart,
  type TextPart,
  type ToolPart,
  type UIMessage,
} from './ui-message.js';

const ID_SUFFIX = ':reply';

/** The id of the user's message that an assistant message answers, or undefined if `id` is not of an assistant message. */
export function getAnsweredMessageId(id: string): string | undefined {
  return id.endsWith(ID_SUFFIX) && id !== ID_SUFFIX ? id.slice(0, -ID_SUFFIX.length) : undefined;
}

/** The steps that follow a user's message, up to the end of the turn or the next message. */
export class AssistantMessage {
  readonly role = 'assistant';
  readonly id: string;
  readonly calls = new Map<string, ToolCall>();
  /** The sub-agents' calls that wait for a person. They are shown in the last step for as long as they wait. */
  readonly subAgentCalls = new Map<string, ToolCall>();
  /** Undefined while the turn is open. */
  ending?: ReplyMetadata;
  readonly #steps: StepItem[][] = [];
  /** The parts of the reply that is streaming. */
  #draft: (TextPart | ToolPart)[] = [];

  constructor(
    private readonly access: Access,
    messageId: string,
    readonly turn: number,
  ) {
    this.id = messageId + ID_SUFFIX;
  }

  get hasSteps(): boolean {
    return this.#steps.length > 0;
  }

  /** The calls that wait for a person or an external program, unless a reply is streaming. */
  get waitingCalls(): ToolCall[] {
    if (this.#draft.length > 0) return [];
    return [...this.#lastStepCalls, ...this.subAgentCalls.values()].filter(({ wait }) => wait);
  }

  /** Whether a call of the last step may be about to wait. */
  get hasUngatedCalls(): boolean {
    return this.#lastStepCalls.some(({ hasPassedGate }) => !hasPassedGate);
  }

  get #lastStepCalls(): ToolCall[] {
    return this.#steps.at(-1)?.filter((item) => item instanceof ToolCall) ?? [];
  }

  get metadata(): ReplyMetadata {
    return (
      this.ending ?? { status: this.waitingCalls.length > 0 ? 'waiting' : 'running', stopReason: null, error: null }
    );
  }

  /** A stream cannot retract the `step-start` of a dropped attempt, so a message that did not complete ends in one. */
  get stepCount(): number {
    const isIncomplete = this.ending !== undefined && this.ending.status !== 'completed';
    return this.#steps.length + (this.#draft.length > 0 || isIncomplete || !this.hasSteps ? 1 : 0);
  }

  /** Returns the text that was added to the last part, or undefined if `event` starts a part. */
  addDelta(event: DeltaEvent): string | undefined {
    const text = event.type === 'text' || hasPermission(this.access, 'inspect') ? event.text : '';
    const lastPart = this.#draft.at(-1);
    if (event.type === 'tool_input') {
      if (lastPart && isToolPart(lastPart) && lastPart.toolCallId === event.call)
        return ((lastPart.rawInput += text), text);
      const part = { type: `tool-${event.tool}`, toolCallId: event.call, providerExecuted: true } as const;
      return this.#startDraftPart({ ...part, state: 'input-streaming', rawInput: text });
    }
    if (!text) return text;
    const type = event.type === 'text' ? 'text' : 'reasoning';
    if (lastPart?.type === type && !event.afterBlock) return ((lastPart.text += text), text);
    return this.#startDraftPart({ type, text, state: 'streaming' });
  }

  discardDraft(): void {
    this.#draft = [];
  }

  /** Returns the reply's calls. */
  addReply({ content }: EventOf<'reply'>, files: ReadonlyMap<string, StaticPart>): ToolCall[] {
    this.#steps.push(toStepItems(content, this.access, files));
    const calls = this.#lastStepCalls;
    for (const call of calls) this.calls.set(call.id, call);
    return calls;
  }

  /** Each call returns new objects, so a caller can compare them with those of an earlier call. */
  getStepParts(stepIndex: number): StepPart[] {
    const waitingCalls = !this.ending && stepIndex === this.stepCount - 1 ? this.waitingCalls : [];
    const hasOpenApproval = waitingCalls.some(({ wait }) => wait?.type === 'approval');
    const items = [
      ...(this.#steps[stepIndex] ?? (stepIndex === this.#steps.length ? this.#draft : [])),
      ...waitingCalls.filter(({ id }) => this.subAgentCalls.has(id)),
    ];
    return items.map((item, partIndex) => {
      if (item instanceof ToolCall) return item.toPart(hasOpenApproval);
      return item.type === 'reasoning' ? { ...item, id: `${stepIndex}.${partIndex}` } : { ...item };
    });
  }

  toUIMessage(): UIMessage {
    const steps = Array.from({ length: this.stepCount }, (_, stepIndex) => this.getStepParts(stepIndex));
    const parts = steps.flatMap((stepParts) => [{ type: 'step-start' }, ...stepParts]);
    return { id: this.id, role: this.role, metadata: this.metadata, parts };
  }

  /** A text part stays open until the reply is committed, since it ends with its citations. */
  #startDraftPart(part: TextPart | ToolPart): undefined {
    const previousPart = this.#draft.at(-1);
    if (previousPart && isTextPart(previousPart)) {
      if (previousPart.type === 'reasoning') previousPart.state = 'done';
    } else if (previousPart) completeInput(previousPart);
    this.#draft.push(part);
  }
}

function completeInput(part: ToolPart): void {
  try {
    Object.assign(part, { state: 'input-available', input: JSON.parse(part.rawInput || '{}'), rawInput: undefined });
  } catch {
    // The input is not valid JSON, so the reply will be discarded.
  }
}
