import type { BetaContentBlock, BetaContentBlockParam } from '@anthropic-ai/sdk/resources/beta';
import { describeBudget, type BudgetStatus } from '../budgets.js';
import { getResultCallId, isClientCall, isServerCall, filterSendableBlocks, type Block } from '../messages/blocks.js';
import type { ErrorDetail } from '../failures/error-detail.js';
import type { CallKind } from '../messages/definition.js';
import type { ErrorKind, TurnEnd, TurnError } from '../outcome.js';
import type { Usage } from '../usage.js';
import { getApprovalRequest, toApprovalView, type ApprovalProgress, type ApprovalView } from './approvals.js';
import type { DeltaEvent, LiveDelta } from './deltas.js';
import type { CallIdentity, Entry, Outcome, RepairChange, RepairFact } from './entries.js';
import type { WaitReason } from './state.js';
import type { RepairCause } from '../repair/edits.js';

interface WaitIdentity extends CallIdentity {
  /** The conversation that made the call: the one that is read, or one of its sub-agents at any depth. */
  conversation: string;
}

interface RequestEvent<Type> extends WaitIdentity, ApprovalView {
  type: Type;
  input: unknown;
  deadline?: number;
  problem?: string;
}

interface DecisionEvent extends WaitIdentity, Pick<ApprovalProgress, 'approvedBy' | 'quorum'> {
  type: 'decision';
  decision: 'approved' | 'denied' | 'timeout';
  /** True for an approval that is short of the quorum, or is an edit that may change the role or the quorum. */
  pending: boolean;
  by: string;
  /** The roles that `by` held. */
  roles: string[];
  channel?: string;
  always: boolean;
  /** The approver's edit. If `pending` is true, an `approval`, a final `decision` or a `withdrawn` event follows. */
  input?: unknown;
  reason?: string;
  note?: string;
}

/** The events about a call's wait. Those about a wait for a person also appear in each ancestor's events. */
export type WaitEvent =
  | RequestEvent<'approval'>
  | RequestEvent<'reminder'>
  /** `roles` now includes those of the tool's `escalate`. */
  | RequestEvent<'escalation'>
  | DecisionEvent
  /** The approval request ended with no decision, as by an interrupt. */
  | ({ type: 'withdrawn' } & WaitIdentity)
  | ({
      type: 'waiting';
      reason: Exclude<WaitReason, 'approval'>;
      input: unknown;
      job?: string;
      deadline?: number;
    } & WaitIdentity);

export type EventBody =
  | DeltaEvent
  /** Discard the step's deltas so far: they came from a failed attempt. */
  | { type: 'reset' }
  | { type: 'queued' | 'message'; id: string; by?: string; content: BetaContentBlockParam[] }
  /** A message that is to be queued at `deliverAt`. A `queued` or an `unscheduled` event with its `id` follows. */
  | { type: 'scheduled'; id: string; by?: string; deliverAt: number; content: BetaContentBlockParam[] }
  | { type: 'unscheduled'; id: string }
  /** The latest value that a tool passed to `reportProgress`. It replaces the call's earlier values. */
  | ({ type: 'progress'; value: unknown } & CallIdentity)
  | {
      type: 'reply';
      content: BetaContentBlock[];
      stopReason: string;
      /** False if the reply was excluded from the transcript. */
      kept: boolean;
      usage: Usage;
      durationMs: number;
      requestId?: string;
    }
  | ({ type: 'call'; kind: CallKind; input: unknown; state: 'requested' | 'deferred' | 'ran' } & CallIdentity)
  /** Code execution returns the file `fileId` in the next reply, and it is saved at `path` in the workspace. */
  | { type: 'file'; fileId: string; path: string }
  | WaitEvent
  | ({ type: 'started' } & CallIdentity)
  | ({ type: 'result'; outcome: Outcome | 'abandoned' | 'running' | 'late'; isError: boolean } & CallIdentity & {
        by?: string;
        /** The sub-agent's conversation, or the id of the tool's workflow. */
        job?: string;
        block: Block;
      })
  /** Content is left out of later requests. `reason` is the API's error, and the journal keeps the original. */
  | { type: 'repair'; cause: RepairCause; text: string; reason: string; changes: RepairChange[] }
  /** 80% or more of a budget is spent. One of the conversations that share it has this event, once in a period. */
  | ({ type: 'budget'; text: string } & BudgetStatus)
  /**
   * Discard the earlier events whose `turn` is `fromTurn` or higher: those turns are set aside. `messages` has the id of
   * each message that is sent in their place, and of the message that it repeats or edits.
   */
  | { type: 'rewind'; fromTurn: number; messages: { id: string; replaces: string }[]; by?: string }
  | { type: 'retrying'; attempt: number; delayMs: number; error: TurnError }
  | {
      type: 'notice';
      topic:
        | 'compaction'
        | 'files'
        | 'container'
        | 'resumption'
        | 'thinking'
        | 'upgrade'
        | 'retry'
        | 'fork'
        | 'import'
        | 'restore'
        | 'prompt'
        | 'limit'
        | 'context';
      text: string;
      /** For the topic `fork`: the id of the source. */
      from?: string;
      /** For the topic `context`: the new values of the fields that changed, and who changed them. */
      fields?: Record<string, unknown>;
      by?: string;
    }
  | {
      type: 'end';
      status: TurnEnd['status'];
      stopReason: string | null;
      text: string;
      usage: Usage;
      output?: unknown;
      error: TurnError | null;
    };

export type ConversationEvent = EventBody & {
  /** Pass it as `after` to resume after this event, without gaps or duplicates. */
  cursor: string;
  turn: number;
  step: number;
  at: number;
};

/** The first failure with a new cause. Only `onEvent` gets it. */
interface FailureGroupEvent extends Partial<CallIdentity> {
  type: 'failure_group';
  /** The id of the group, for the filter of the same name. */
  failureGroup: string;
  title: string;
  kind: ErrorKind;
  build?: string;
  error: ErrorDetail;
}

/** The argument of `onEvent`. `id` is the same for each delivery of one event. */
export type HookEvent = (WaitEvent | Extract<EventBody, { type: 'end' | 'budget' }> | FailureGroupEvent) & {
  id: string;
  conversation: string;
  agent: string;
  context: Record<string, unknown>;
  turn: number;
  step: number;
  at: number;
};

/** A best-effort pub/sub message. Subscribers recover from lost messages by reading the journal. */
export type LiveMessage =
  | { type: 'changed'; ended?: true }
  | LiveDelta
  /** A running call has stored a new progress value. */
  | { type: 'progress' }
  /** A subscriber joined late or missed a delta, and requests the streaming reply's deltas from offset 0. */
  | { type: 'repeat' };

export function describeRewind({ fromTurn, turn }: { fromTurn: number; turn: number }): string {
  return `Rewound: ${turn > fromTurn ? `turns ${fromTurn} to ${turn} are` : `turn ${turn} is`} set aside.`;
}

const createNotice = (topic: Extract<EventBody, { type: 'notice' }>['topic'], text: string): EventBody => ({
  type: 'notice',
  topic,
  text,
});

/** Converts an entry to public events. Emits no deltas, since subscribers may have received them live. */
export function getEntryEvents(entry: Entry, conversation: string): EventBody[] {
  switch (entry.type) {
    case 'queued':
    case 'message':
      return [{ type: entry.type, id: entry.id, by: entry.authors?.[0], content: entry.content }];
    case 'scheduled': {
      const { type, id, authors, deliverAt, content } = entry;
      return [{ type, id, by: authors?.[0], deliverAt, content }];
    }
    case 'unscheduled':
      return [{ type: entry.type, id: entry.id }];
    case 'progress':
      return [{ type: entry.type, call: entry.call, tool: entry.tool, value: entry.content.value }];
    case 'reply':
      return getReplyEvents(entry);
    case 'waiting': {
      const { call, tool, reason, deadline, job } = entry;
      if (reason === 'approval') return [createRequestEvent('approval', entry, conversation)];
      return [{ type: 'waiting', conversation, call, tool, reason, job, input: entry.content.input, deadline }];
    }
    case 'reminder':
    case 'escalation':
      return [createRequestEvent(entry.type, entry, conversation)];
    case 'decision':
      return [createDecisionEvent(entry, conversation)];
    case 'relayed':
      // The first event is the one about the wait. A `result` belongs to the sub-agent alone.
      return getEntryEvents({ ...entry.entry, content: entry.content } as Entry, entry.conversation).slice(0, 1);
    case 'started':
      return entry.isRerun ? [] : [{ type: 'started', call: entry.call, tool: entry.tool }];
    case 'result':
    case 'finished': {
      const { call, tool, isError, by, job, content: block } = entry;
      const outcome = entry.type === 'result' && entry.running ? 'running' : entry.outcome;
      const result = { type: 'result', call, tool, outcome, isError, by, job, block } as const;
      return entry.withdrawn ? [{ type: 'withdrawn', conversation, call, tool }, result] : [result];
    }
    case 'late': {
      const { call, tool, isError = false, content: block } = entry;
      return [{ type: 'result', call, tool, outcome: 'late', isError, block }];
    }
    case 'inserted':
      if (entry.uploads) return [];
      return entry.content.map((block, index) => {
        const serverCall = entry.abandons?.[index];
        if (!serverCall)
          return createNotice(entry.limitNotice ? 'limit' : 'prompt', block.type === 'text' ? block.text : '');
        return {
          type: 'result',
          call: serverCall.id,
          tool: serverCall.tool,
          outcome: 'abandoned',
          isError: true,
          block,
        };
      });
    case 'repair':
      return [{ type: 'repair', cause: entry.cause, text: describeRepair(entry.content), ...entry.content }];
    case 'rewind':
      return [{ type: 'rewind', fromTurn: entry.fromTurn, messages: entry.messages, by: entry.by }];
    case 'retrying':
      return [{ type: 'retrying', attempt: entry.attempt, delayMs: entry.delayMs, error: entry.content }];
    case 'lost':
      return [
        entry.what === 'container'
          ? createNotice('container', 'The container is gone, and its files with it. The next request gets a new one.')
          : createNotice('resumption', 'The reply can no longer be resumed by its token.'),
      ];
    case 'saved':
      return [{ type: 'file', ...entry.content }];
    case 'unsaved': {
      const { fileId, reason } = entry.content;
      return [createNotice('files', `The file ${fileId} from code execution was not saved: ${reason}`)];
    }
    case 'pin':
      return entry.step > 0 && !entry.isInitial
        ? [createNotice('upgrade', `The conversation moved to a new definition, on ${entry.model}.`)]
        : [];
    case 'budget':
      return [{ type: 'budget', text: describeBudget(entry.content), ...entry.content }];
    case 'context':
      return [createContextNotice(entry)];
    case 'imported':
      return [createNotice('import', 'The conversation up to here was imported.')];
    case 'retry':
      return [createNotice('retry', 'The turn was retried.')];
    case 'fork':
      return [{ type: 'notice', topic: 'fork', text: `Forked from ${entry.from}.`, from: entry.from }];
    case 'restored':
      return [
        createNotice('restore', 'The journal was restored from a backup. Calls that may have run since need approval.'),
      ];
    case 'summary':
      return [createNotice('compaction', entry.content.error?.message ?? 'The conversation was compacted.')];
    case 'end': {
      const { text, output, error = null } = entry.content;
      const { status, stopReason } = entry.ending;
      return [{ type: 'end', status, stopReason, text, output, usage: entry.usage, error }];
    }
    default:
      return [];
  }
}

function createContextNotice({ by, content: { previous, context } }: Entry<'context'>): EventBody {
  const changes = Object.entries(context).filter(
    ([name, value]) => JSON.stringify(value) !== JSON.stringify(previous[name]),
  );
  const text = `The context was updated${by ? ` by ${by}` : ''}: ${changes.map(([name]) => name).join(', ')}.`;
  return { type: 'notice', topic: 'context', text, fields: Object.fromEntries(changes), by };
}

function createRequestEvent(
  type: 'approval' | 'reminder' | 'escalation',
  entry: Entry<'waiting' | 'reminder' | 'escalation'>,
  conversation: string,
): WaitEvent {
  const { call, tool, deadline } = entry;
  const { input, problem, summary } = entry.content;
  return {
    type,
    conversation,
    call,
    tool,
    deadline,
    input,
    problem,
    ...toApprovalView(getApprovalRequest(entry), summary),
  };
}

function createDecisionEvent(entry: Entry<'decision'>, conversation: string): WaitEvent {
  const { type, call, tool, decision, by, roles = [], channel, always = false, pending = false, content } = entry;
  const { quorum = 1, approvedBy = decision === 'approved' ? [by] : [] } = entry.request ?? {};
  return {
    type,
    conversation,
    call,
    tool,
    decision,
    pending,
    by,
    roles,
    channel,
    always,
    approvedBy,
    quorum,
    ...content,
  };
}

function getReplyEvents(reply: Entry<'reply'>): EventBody[] {
  const { stopReason, kept, usage, requestId } = reply;
  const { content } = reply.content;
  const events: EventBody[] = [
    { type: 'reply', content, stopReason, kept, usage, durationMs: reply.at - reply.startedAt, requestId },
  ];
  if (reply.droppedThinking)
    events.push(createNotice('thinking', `The API dropped ${reply.droppedThinking} thinking blocks.`));
  if (!kept) return events;

  const serverTools = new Map(reply.joined.map(({ id, tool }) => [id, tool]));
  const clientCalls = new Map(reply.calls.map((call) => [call.call, call]));
  for (const block of filterSendableBlocks(content)) {
    const resultCallId = getResultCallId(block);
    if (isClientCall(block)) {
      const { call, tool, kind } = clientCalls.get(block.id)!;
      events.push({ type: 'call', call, tool, kind, input: block.input, state: 'requested' });
    } else if (isServerCall(block)) {
      const state = reply.deferred.some(({ id }) => id === block.id) ? 'deferred' : 'ran';
      serverTools.set(block.id, block.name);
      events.push({ type: 'call', call: block.id, tool: block.name, kind: 'server', input: block.input, state });
    } else if (resultCallId !== undefined) {
      const tool = serverTools.get(resultCallId) ?? block.type;
      events.push({ type: 'result', call: resultCallId, tool, outcome: 'ran', isError: isServerError(block), block });
    } else if (block.type === 'compaction' && block.content !== null) {
      events.push(createNotice('compaction', 'The conversation so far was compacted into a summary.'));
    }
  }
  return events;
}

function isServerError(block: BetaContentBlock): boolean {
  if ('is_error' in block) return block.is_error;
  const content: unknown = 'content' in block ? block.content : undefined;
  return typeof content === 'object' && content !== null && 'error_code' in content;
}

const MAX_DESCRIBED_CHANGES = 3;

function describeRepair({ reason, changes }: RepairFact['content']): string {
  const descriptions = changes.slice(0, MAX_DESCRIBED_CHANGES).map(({ path, type, keptChars }) => {
    if (type === 'history') return `left out the messages before ${path}`;
    return keptChars ? `cut the text at ${path} to ${keptChars} characters` : `left out the ${type} block at ${path}`;
  });
  if (changes.length > descriptions.length)
    descriptions.push(`made ${changes.length - descriptions.length} more changes`);
  return changes.length === 0
    ? reason
    : `To get the request accepted, Longturn ${descriptions.join(', ')}. The error was: ${reason}`;
}
