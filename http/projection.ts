// What a caller without the permission `inspect` receives. Everything here is an allow-list: a field, block type, event
// type or error message that this file does not name is omitted.
import type { BetaMessageParam } from '@anthropic-ai/sdk/resources/beta';
import type {
  Conversation,
  ConversationEvent,
  ConversationDetail,
  ConversationStatus,
  ScheduledMessage,
  StepUsage,
  Summary,
  TimelinePage,
  WaitingCall,
} from '../client/index.js';
import type { ErrorCode, LongturnError } from '../protocol/errors.js';
import { EXTERNAL_WAIT_REASONS } from '../protocol/journal/entries.js';
import { getResultCallId, isClientCall, isServerCall, type Block } from '../protocol/messages/blocks.js';
import type { TurnError } from '../protocol/outcome.js';
import { hasPermission, type Access } from './access.js';
import type { ScopedConversations } from './scope.js';

export interface ProjectionContext {
  access: Access;
  scoped: ScopedConversations;
  /** Opens the conversation in the request's path, for a projection that needs more than the response holds. */
  openConversation(): Promise<Conversation>;
}

/** Returns the part of `value` that a caller without `inspect` may see, or a promise of it. */
export type Projection<Value> = (value: Value, context: ProjectionContext) => unknown;

type Cursor = { cursor?: string };

/** Each value is copied whole, so name only fields that hold no hidden data at any depth. */
function pickFields<Value extends object>(value: Value, ...names: (keyof Value)[]): object {
  return Object.fromEntries(names.map((name) => [name, value[name]]));
}

export function allowFields<Name extends string>(...names: Name[]): Projection<Record<Name, unknown>> {
  return (value) => pickFields(value, ...names);
}

export function projectEach<Item>(projectItem: (item: Item, context: ProjectionContext) => object | string) {
  return (items: Item[], context: ProjectionContext) => items.map((item) => projectItem(item, context));
}

// Conversations

export function projectSummary(summary: Summary & Cursor): object {
  return {
    ...pickFields(summary, 'id', 'agent', 'parent', 'status', 'stopReason', 'errorKind'),
    ...pickFields(summary, 'steps', 'turns', 'sleepingUntil', 'createdAt', 'updatedAt', 'cursor'),
  };
}

/** Omits `output`, as the `end` event does: the output schema's transforms can add data that is not in `text`. */
export function projectStatus(status: ConversationStatus, context: ProjectionContext): object {
  return {
    ...projectSummary(status),
    ...pickFields(status, 'text'),
    error: projectTurnError(status.error),
    waiting: status.waiting.map((call) => projectWaitingCall(call, context)),
    deferred: status.deferred.map((call) => pickFields(call, 'id', 'tool')),
    queued: status.queued.map((message) => pickFields(message, 'id', 'content')),
    scheduled: status.scheduled.map(projectScheduledMessage),
    progress: status.progress.map((progress) => pickFields(progress, 'call', 'tool', 'step', 'at')),
  };
}

export function projectScheduledMessage(message: ScheduledMessage): object {
  return pickFields(message, 'id', 'deliverAt', 'content');
}

export async function projectDetail(detail: ConversationDetail, context: ProjectionContext): Promise<object> {
  return {
    ...projectStatus(detail, context),
    messages: await projectMessages(detail.messages, await context.openConversation()),
    decisions: detail.decisions.map((decision) =>
      pickFields(decision, 'call', 'tool', 'decision', 'pending', 'at', 'step'),
    ),
    byStep: detail.byStep.map(projectStep),
    byTurn: detail.byTurn.map((turn) => pickFields(turn, 'turn', 'id', 'status', 'stopReason', 'kind', 'setAside')),
  };
}

export function projectStep(step: Omit<StepUsage, 'cursor'> & Cursor): object {
  return pickFields(step, 'step', 'turn', 'stopReason', 'durationMs', 'cursor');
}

function projectTurnError(error: TurnError | null): object | null {
  return error && pickFields(error, 'kind', 'step', 'tool', 'call');
}

// Waiting calls

/** Without `inspect`, only a caller with `decide` gets a sub-agent's calls in the list of approvals. */
export function canSeeSubAgentCalls(access: Access): boolean {
  return hasPermission(access, 'inspect') || hasPermission(access, 'decide');
}

export function projectWaitingCall(call: WaitingCall & Cursor, { access }: ProjectionContext): object {
  return {
    ...pickFields(call, 'conversation', 'call', 'tool', 'reason', 'agent', 'step', 'since', 'deadline', 'cursor'),
    ...(hasPermission(access, 'decide') && pickApproverFields(call)),
  };
}

function pickApproverFields(call: WaitingCall): object {
  // This call's `input` is the sub-agent's task. `job` is the `conversation` of the sub-agent's own waiting calls.
  if (call.reason === 'agent') return pickFields(call, 'job');
  const isExpired = call.deadline !== undefined && call.deadline <= Date.now();
  if (!EXTERNAL_WAIT_REASONS.includes(call.reason) || isExpired) return {};
  // People's names otherwise need `inspect`, so they are shown only where they affect who may approve.
  const showsNames = call.roles.length > 0 || call.quorum > 1;
  return {
    ...pickFields(call, 'input', 'problem', 'summary', 'roles', 'quorum', 'approvedBy', 'version'),
    ...(showsNames && pickFields(call, 'requestedBy', 'authors')),
  };
}

// Content

/**
 * In a transcript, a note that Longturn inserted has the same form as a message, and it can quote an error. So content
 * is allowed only if a `message` or `reply` event has it too.
 */
async function projectMessages(messages: BetaMessageParam[], conversation: Conversation): Promise<object[]> {
  const userContents = new Set<string>();
  // Trimmed, because the transcript drops the trailing white space of a paused reply.
  const replyTexts = new Set<string>();
  for await (const event of conversation.history()) {
    if (event.type === 'message') userContents.add(JSON.stringify(event.content));
    if (event.type !== 'reply' || !event.kept) continue;
    for (const block of event.content) if (block.type === 'text') replyTexts.add(block.text.trimEnd());
  }
  return messages.flatMap(({ role, content }) => {
    if (role === 'user' && userContents.has(JSON.stringify(content))) return { role, content };
    const isNote = (block: Block) => block.type === 'text' && !replyTexts.has(block.text.trimEnd());
    const blocks =
      typeof content === 'string' ? [] : (content ?? []).filter((block) => !isNote(block)).flatMap(projectBlock);
    return blocks.length > 0 ? { role, content: blocks } : [];
  });
}

function projectBlock(block: Block): object[] {
  // Without `citations`, which quote tool results.
  if (block.type === 'text') return [pickFields(block, 'type', 'text')];
  if (isClientCall(block) || isServerCall(block)) return [pickFields(block, 'type', 'id', 'name')];
  if (getResultCallId(block) === undefined) return [];
  return [pickFields(block as Block & Record<string, unknown>, 'type', 'tool_use_id', 'is_error', 'status')];
}

// Events

export async function projectTimeline(page: TimelinePage, context: ProjectionContext): Promise<object> {
  return { ...pickFields(page, 'earlier', 'cursor', 'hasLater'), events: await projectEvents(page.events, context) };
}

/** Omits hidden events. A cursor is a position in the journal, so resuming from any visible event leaves no gap. */
export async function projectEvents(events: ConversationEvent[], context: ProjectionContext): Promise<object[]> {
  const { access, scoped } = context;
  const waitEvents = events.filter((event) => 'conversation' in event);
  const ownId = waitEvents.length > 0 && (await scoped.toPublicId((await context.openConversation()).id));
  const waitingCalls = hasPermission(access, 'decide')
    ? await readWaitingCalls(waitEvents.filter(isRequestEvent), context)
    : [];
  return events.flatMap((event) => {
    const body = projectEventBody(event);
    if (!body || ('conversation' in event && event.conversation !== ownId && !canSeeSubAgentCalls(access))) return [];
    // The input comes from the current status, so the event of a call that no longer waits has none.
    const waitingCall = isRequestEvent(event) && waitingCalls.find((call) => isEventOfWait(event, call));
    return {
      ...pickFields(event, 'type', 'cursor', 'turn', 'step', 'at'),
      ...('conversation' in event && pickFields(event, 'conversation')),
      ...body,
      ...(waitingCall && pickApproverFields(waitingCall)),
    };
  });
}

type RequestEvent = Extract<ConversationEvent, { type: 'approval' | 'reminder' | 'escalation' | 'waiting' }>;

function isRequestEvent(event: ConversationEvent): event is RequestEvent {
  return ['approval', 'reminder', 'escalation', 'waiting'].includes(event.type);
}

function isEventOfWait(event: RequestEvent, call: WaitingCall): boolean {
  if (call.conversation !== event.conversation || call.call !== event.call) return false;
  return event.type === 'waiting'
    ? call.reason === event.reason
    : call.reason === 'approval' && call.version === event.version;
}

/** Reads the calls that wait in the conversations that `events` name. */
async function readWaitingCalls(events: RequestEvent[], { scoped }: ProjectionContext): Promise<WaitingCall[]> {
  const calls: WaitingCall[] = [];
  for (const id of new Set(events.map(({ conversation }) => conversation))) {
    const summary = await scoped.find(id);
    const waiting = summary ? (await scoped.getHandle(summary).status()).waiting : [];
    calls.push(...waiting.map((call) => ({ ...call, conversation: id })));
  }
  return calls;
}

function projectEventBody(event: ConversationEvent): object | undefined {
  switch (event.type) {
    case 'text':
      return pickFields(event, 'text', 'afterBlock');
    case 'reset':
      return {};
    case 'queued':
    case 'message':
      return pickFields(event, 'id', 'content');
    case 'scheduled':
      return projectScheduledMessage(event);
    case 'unscheduled':
      return pickFields(event, 'id');
    case 'reply': {
      const content = event.kept ? event.content.flatMap(projectBlock) : [];
      return { ...pickFields(event, 'stopReason', 'kept', 'durationMs'), content };
    }
    case 'call':
      return pickFields(event, 'call', 'tool', 'kind', 'state');
    case 'approval':
    case 'reminder':
    case 'escalation':
      return pickFields(event, 'call', 'tool', 'deadline');
    case 'waiting':
      return pickFields(event, 'call', 'tool', 'reason', 'deadline');
    case 'decision':
      return pickFields(event, 'call', 'tool', 'decision', 'pending');
    case 'withdrawn':
    case 'progress':
    case 'started':
      return pickFields(event, 'call', 'tool');
    case 'result':
      return pickFields(event, 'call', 'tool', 'outcome', 'isError');
    case 'repair':
      return pickFields(event, 'cause');
    case 'rewind':
      return pickFields(event, 'fromTurn', 'messages');
    case 'retrying':
      return { ...pickFields(event, 'attempt', 'delayMs'), error: projectTurnError(event.error) };
    case 'notice':
      // `retry` tells a viewer that an ended turn is open again. Other topics can quote an error.
      return event.topic === 'retry' ? pickFields(event, 'topic', 'text') : undefined;
    case 'end':
      return { ...pickFields(event, 'status', 'stopReason', 'text'), error: projectTurnError(event.error) };
    default:
      return undefined;
  }
}

// Error responses

const ERROR_MESSAGES: Partial<Record<ErrorCode, string>> = {
  invalid_input: 'A value in the request is not valid.',
  unknown_turn: 'The conversation has no such turn.',
  already_decided: 'The call was already decided, or this caller has already approved it.',
  conflict: "The request conflicts with the conversation's agent or state.",
  busy: 'The conversation is in the middle of a turn.',
};

/** The client's own messages name approvers and journal ids, whose prefix is a hash of the scope. */
export function projectErrorMessage({ code, message }: LongturnError, access: Access | undefined): string {
  // `forbidden` names only the caller, the call and its roles, which `decide` shows.
  if (code === 'forbidden' || (access && hasPermission(access, 'inspect'))) return message;
  return ERROR_MESSAGES[code] ?? 'The request failed.';
}
