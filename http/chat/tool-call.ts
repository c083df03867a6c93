import type { ConversationEvent } from '../../client/index.js';
import { findNameProblem, hasRequiredRole, includesPerson } from '../../protocol/journal/approvals.js';
import { EXTERNAL_WAIT_REASONS } from '../../protocol/journal/entries.js';
import { exceedsDepth, parseJsonExactly } from '../../protocol/json.js';
import type { Block } from '../../protocol/messages/blocks.js';
import { hasPermission, type Access } from '../access.js';
import type { Approval, ToolPart } from './ui-message.js';

export type EventOf<Type> = Extract<ConversationEvent, { type: Type }>;
export type CallEvent = EventOf<
  'approval' | 'escalation' | 'decision' | 'withdrawn' | 'waiting' | 'started' | 'result'
>;

/** The input of a call for a caller who may not see it. The SDK requires one. */
const HIDDEN_INPUT = {};

/** One call's state, folded from its events, and its UI part for one caller. */
export class ToolCall {
  readonly type = 'call';
  /** The open wait for a person or an external program. */
  wait?: EventOf<'approval' | 'waiting'>;
  /** False until an event shows that a worker has checked the call's input and approval rule. */
  hasPassedGate: boolean;
  #request?: EventOf<'approval'>;
  #requestCount = 0;
  #response?: Pick<Approval, 'approved' | 'reason'>;
  #result?: Pick<ToolPart, 'state' | 'output' | 'errorText'>;
  #input: unknown;
  readonly #canInspect: boolean;

  constructor(
    private readonly access: Access,
    readonly id: string,
    private readonly tool: string,
    { input, isServerCall = false }: { input?: unknown; isServerCall?: boolean } = {},
  ) {
    this.#input = input;
    this.hasPassedGate = isServerCall;
    this.#canInspect = hasPermission(access, 'inspect');
  }

  /** Differs for each request, so that a response to an earlier input is not applied to a later one. */
  get approvalId(): string {
    return `${this.id}:${this.#request?.version ?? 0}.${this.#requestCount}`;
  }

  /** Whether the call waits for something that the caller may give. */
  get canBeAnswered(): boolean {
    const { wait, access } = this;
    if (!wait || !hasPermission(access, 'decide')) return false;
    if (wait.type === 'waiting') return true;
    const { by, roles } = access;
    return hasRequiredRole(wait, roles) && !findNameProblem(wait, by) && !includesPerson(wait.approvedBy, by);
  }

  addEvent(event: CallEvent): void {
    this.hasPassedGate = true;
    switch (event.type) {
      case 'approval':
        this.#requestCount++;
        [this.wait, this.#request, this.#response, this.#input] = [event, event, undefined, event.input];
        return;
      case 'escalation':
        return this.#updateRequest({ roles: event.roles });
      case 'decision':
        this.#updateRequest({ approvedBy: event.approvedBy });
        if (event.pending) return;
        this.#response = {
          approved: event.decision === 'approved',
          reason: this.#canInspect ? event.reason : undefined,
        };
        [this.wait, this.#input] = [undefined, event.input ?? this.#input];
        return;
      case 'waiting':
        this.wait = EXTERNAL_WAIT_REASONS.includes(event.reason) ? event : undefined;
        if (this.wait) this.#input = event.input;
        return;
      case 'result':
        if (event.outcome !== 'running') this.#recordResult(event);
        this.wait = undefined;
        return;
      default:
        this.wait = undefined;
    }
  }

  /**
   * The SDK sends an approval only when each call of the step has an output or a response to an approval. So with
   * `hasOpenApproval`, a call that is running or deferred is shown as approved automatically.
   */
  toPart(hasOpenApproval = false): ToolPart {
    const { wait } = this;
    const isDecidable = wait && hasPermission(this.access, 'decide') && (wait.deadline ?? Infinity) > Date.now();
    const isVisible = this.#canInspect || isDecidable === true;
    const waitsForResult = wait?.type === 'waiting' && wait.reason === 'result';
    const part = {
      type: `tool-${this.tool}`,
      toolCallId: this.id,
      input: isVisible ? this.#input : HIDDEN_INPUT,
      providerExecuted: !(waitsForResult && isDecidable),
    } as const;
    const approval = (this.#request ?? this.#response) && this.#toApproval(isVisible);
    if (this.#result) return { ...part, ...this.#result, approval };
    if (wait?.type === 'approval') return { ...part, state: 'approval-requested', approval };
    if (approval && !wait) return { ...part, state: 'approval-responded', approval };
    if (!hasOpenApproval || waitsForResult) return { ...part, state: 'input-available' };
    const automaticApproval = { id: `${this.id}:automatic`, isAutomatic: true, approved: true } as const;
    return { ...part, state: 'approval-responded', approval: automaticApproval };
  }

  #toApproval(isVisible: boolean): Approval {
    const approval = { id: this.approvalId, ...this.#response };
    if (!isVisible || !this.#request) return approval;
    const { summary, problem, roles, quorum, approvedBy } = this.#request;
    const descriptor = roles.length > 0 || quorum > 1 ? { roles, quorum, approvedBy } : undefined;
    return { ...approval, descriptor, requestReason: [summary, problem].filter(Boolean).join('\n') || undefined };
  }

  #updateRequest(fields: Partial<EventOf<'approval'>>): void {
    if (this.wait?.type === 'approval') this.wait = this.#request = { ...this.wait, ...fields };
  }

  #recordResult({ outcome, isError, block }: EventOf<'result'>): void {
    // A request that ends with no decision was withdrawn. A fork has the result of a denial, but not its decision.
    if (outcome === 'denied' || (this.#request && !this.#response)) this.#response ??= { approved: false };
    if (this.#response?.approved === false) this.#result = { state: 'output-denied' };
    else if (!isError) this.#result = { state: 'output-available', output: this.#canInspect ? toOutput(block) : null };
    else {
      const publicText = outcome === 'interrupted' ? 'The call was interrupted.' : 'The call failed.';
      this.#result = { state: 'output-error', errorText: this.#canInspect ? toErrorText(block) : publicText };
    }
  }
}

const getContent = (block: Block): unknown => ('content' in block ? block.content : undefined) ?? null;

/** The journal has a tool's object or array as JSON text. */
function toOutput(block: Block): unknown {
  const content = getContent(block);
  if (typeof content !== 'string' || !/^[[{]/.test(content)) return content;
  try {
    const value = parseJsonExactly(content);
    return exceedsDepth(value) ? content : value;
  } catch {
    return content;
  }
}

function toErrorText(block: Block): string {
  const content = getContent(block);
  if (typeof content === 'string') return content;
  const blocks = [content].flat() as ({ text?: string } | null)[];
  return blocks.map((item) => item?.text ?? JSON.stringify(item)).join('\n');
}
