import type { ConversationEvent } from '../../../client/index.js';
import { isDelta } from '../../../protocol/journal/deltas.js';

export type TypedEvent<Type> = ConversationEvent & { type: Type };

/** The data of one tool call, merged from all the events that refer to it. */
export interface CallRecord {
  id: string;
  tool: string;
  /** Undefined if the `call` event precedes the loaded events. */
  callEvent?: TypedEvent<'call'>;
  waitEvent?: TypedEvent<'approval' | 'waiting'>;
  decision?: TypedEvent<'decision'>;
  /** The input of the first approval request, and the latest one that was shown or that an approver gave. */
  firstShownInput?: unknown;
  input?: unknown;
  hasStarted?: boolean;
  /** When the tool started to run, which is after any wait for approval. */
  startedAt?: number;
  job?: string;
  result?: TypedEvent<'result'>;
  lateResult?: TypedEvent<'result'>;
  inBackground?: boolean;
  progress?: TypedEvent<'progress'>;
}

export type TimelineItem = { key: string; at: number; turn: number; isSetAside?: boolean } & (
  | TypedEvent<'message' | 'notice' | 'repair' | 'retrying' | 'rewind' | 'end'>
  | (TypedEvent<'reply'> & { calls: Map<string, CallRecord> })
  | { type: 'callRecord'; record: CallRecord }
  /** A result that came in a later step than its call. */
  | { type: 'asyncResult'; record: CallRecord }
);

export function isEdited({ input, firstShownInput }: CallRecord): boolean {
  return JSON.stringify(input) !== JSON.stringify(firstShownInput);
}

/** Converts the `events` of `conversation` to timeline rows, and attaches each result to its call's record. */
export function toTimelineItems(events: ConversationEvent[], conversation: string): TimelineItem[] {
  const items: TimelineItem[] = [];
  const records = new Map<string, CallRecord>();
  let replyCalls = new Map<string, CallRecord>();
  for (const event of events) {
    // A sub-agent's waits have no row, since its calls are not in this conversation.
    if ('conversation' in event && event.conversation !== conversation) continue;
    const { cursor: key, at, turn } = event;
    if (event.type === 'rewind') for (const item of items) item.isSetAside ||= item.turn >= event.fromTurn;
    if (event.type === 'call') {
      const record = { id: event.call, tool: event.tool, callEvent: event, startedAt: event.at };
      for (const map of [records, replyCalls]) map.set(event.call, record);
    } else if ('call' in event) {
      const record = records.get(event.call) ?? { id: event.call, tool: event.tool };
      if (!records.has(event.call)) items.push({ key, at, turn, type: 'callRecord', record });
      else if (event.type === 'result' && record.inBackground)
        items.push({ key, at, turn, type: 'asyncResult', record });
      records.set(event.call, record);
      applyEvent(record, event);
    } else if (event.type === 'reply') {
      replyCalls = new Map();
      items.push({ ...event, key, calls: replyCalls });
    } else if (!isDelta(event) && !['file', 'reset', 'queued', 'scheduled', 'unscheduled'].includes(event.type)) {
      items.push({ ...event, key } as TimelineItem);
    }
    const record = event.type === 'result' ? records.get(event.call) : undefined;
    // Register a deferred call with the reply that contains its result, so that `Block` can render it in order.
    if (record?.callEvent?.state === 'deferred') replyCalls.set(record.id, record);
  }
  return items;
}

function applyEvent(
  record: CallRecord,
  event: Exclude<Extract<ConversationEvent, { call: string }>, { type: 'call' }>,
) {
  if ('job' in event && event.job) record.job = event.job;
  switch (event.type) {
    case 'approval':
      Object.assign(record, { waitEvent: event, decision: undefined, input: event.input });
      record.firstShownInput ??= event.input;
      return;
    case 'waiting':
      record.waitEvent = event;
      return;
    case 'decision':
      Object.assign(record, { decision: event, startedAt: event.at, input: event.input ?? record.input });
      if (!event.pending || event.input !== undefined) record.waitEvent = undefined;
      return;
    case 'progress':
      record.progress = event;
      return;
    case 'started':
      Object.assign(record, { startedAt: event.at, hasStarted: true });
      return;
    case 'result':
      if (event.outcome === 'running') record.inBackground = true;
      else record[event.outcome === 'late' ? 'lateResult' : 'result'] = event;
  }
}
