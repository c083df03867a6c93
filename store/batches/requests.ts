import { toConversationRecord, type ConversationRecord } from '../conversation.js';
import type { Reader } from '../reader.js';
import type { WorkerRecord } from '../registry.js';
import { NEVER_DUE_AT, type Tables } from '../schema.js';

export type BatchRequestRecord = Tables['longturn_batch_requests'];
export type RequestKey = Pick<BatchRequestRecord, 'conversation' | 'revision'>;

/** The `batch` value of a request that its conversation may send directly to the Messages API. */
export const DIRECT_BATCH_ID = 'direct';

/** Selects the queued requests that a batch collector handles. */
export interface RequestFilter extends Pick<WorkerRecord, 'taskQueue' | 'agents'> {
  direct: boolean;
  job?: string;
}

export function getRequestKey({ conversation, revision }: RequestKey): RequestKey {
  return { conversation, revision };
}

/** Finds the request for the conversation's current revision. */
export function findRequest(
  { db }: Reader,
  { uuid, state }: ConversationRecord,
): Promise<BatchRequestRecord | undefined> {
  return db
    .selectFrom('longturn_batch_requests')
    .selectAll()
    .where((eb) => eb.and({ conversation: uuid, revision: state.revision }))
    .executeTakeFirst();
}

export async function addRequest(
  { db }: Reader,
  { uuid, state, taskQueue, agent, options, readAt }: ConversationRecord,
) {
  const columns = { conversation: uuid, revision: state.revision, task_queue: taskQueue, agent, job: options.job };
  await db
    .insertInto('longturn_batch_requests')
    .values({
      ...columns,
      budgets: JSON.stringify(options.budgets),
      due_at: readAt,
      attempts: 0,
      refusals: 0,
      reserved: 0,
    })
    .onConflict((conflict) => conflict.doNothing())
    .execute();
}

export async function hasBatchRequests({ db }: Reader, taskQueue: string): Promise<boolean> {
  const request = db
    .selectFrom('longturn_batch_requests')
    .select('revision')
    .where('task_queue', '=', taskQueue)
    .where('due_at', '<', NEVER_DUE_AT);
  return (await request.limit(1).executeTakeFirst()) !== undefined;
}

/** The earliest `due_at` of the queued requests of all agents. Null if there is none, or all are suspended. */
export async function findNextDueTime({ db }: Reader, taskQueue: string): Promise<number | null> {
  const { due_at } = await db
    .selectFrom('longturn_batch_requests as r')
    .leftJoin('longturn_jobs as j', 'j.id', 'r.job')
    .select(({ fn }) => fn.min<number | null>('r.due_at').as('due_at'))
    .where('r.batch', 'is', null)
    .where('r.task_queue', '=', taskQueue)
    .where('r.due_at', '<', NEVER_DUE_AT)
    .where((eb) => eb(eb.fn.coalesce('j.due_at', eb.lit(0)), '<', NEVER_DUE_AT))
    .executeTakeFirstOrThrow();
  return due_at;
}

function selectDueRequests(reader: Reader, { taskQueue, agents, direct, job }: RequestFilter) {
  const now = reader.getTimeSql();
  return reader.db
    .selectFrom('longturn_batch_requests as r')
    .leftJoin('longturn_jobs as j', 'j.id', 'r.job')
    .where('r.batch', 'is', null)
    .where('r.task_queue', '=', taskQueue)
    .where('r.agent', 'in', agents)
    .$if(job !== undefined, (query) => query.where('r.job', '=', job!))
    .where((eb) => eb('r.due_at', '<=', now).or('j.cancelled', '=', 1))
    .where((eb) => eb(eb.fn.coalesce('j.due_at', eb.lit(0)), '<=', now))
    .where((eb) => eb(eb.fn.coalesce('j.direct', eb.lit(0)), '=', Number(direct)));
}

/** The count of due requests, their `first` and `last` due times, and when their jobs last had a reply. */
export function getDueRequestStats(reader: Reader, filter: RequestFilter) {
  return selectDueRequests(reader, filter)
    .select(({ fn }) => [
      fn.countAll<number>().as('count'),
      fn.min('r.due_at').as('first'),
      fn.max('r.due_at').as('last'),
      fn.max('j.due_at').as('replied'),
    ])
    .executeTakeFirstOrThrow();
}

export async function listDueJobs(reader: Reader, filter: RequestFilter): Promise<string[]> {
  const rows = await selectDueRequests(reader, filter).select('r.job').distinct().execute();
  return rows.flatMap(({ job }) => job ?? []);
}

/** Highest revision first, so that a job with a small budget finishes started rows before it starts new ones. */
export function listDueRequests(reader: Reader, filter: RequestFilter, limit: number): Promise<BatchRequestRecord[]> {
  const ordered = selectDueRequests(reader, filter).orderBy('r.revision', 'desc').orderBy('r.conversation', 'desc');
  return ordered.selectAll('r').limit(limit).execute();
}

export function selectBatchRequests({ db }: Reader, batch: string, taskQueue: string) {
  return db
    .selectFrom('longturn_batch_requests')
    .selectAll()
    .where((eb) => eb.and({ batch, task_queue: taskQueue }));
}

export async function updateRequest(
  { db }: Reader,
  request: BatchRequestRecord,
  changes: Partial<BatchRequestRecord>,
): Promise<void> {
  await db
    .updateTable('longturn_batch_requests')
    .set(changes)
    .where((eb) => eb.and(getRequestKey(request)))
    .execute();
}

/** Removes and returns the conversation's earlier request whose result could not be read, if it has one. */
export function takeUnreadRequest(
  { db }: Reader,
  { uuid }: ConversationRecord,
): Promise<BatchRequestRecord | undefined> {
  return db
    .deleteFrom('longturn_batch_requests')
    .where('conversation', '=', uuid)
    .where('batch', 'is', null)
    .where('unread_batch', 'is not', null)
    .returningAll()
    .executeTakeFirst();
}

/** Loads the conversations of `requests`, keyed by uuid. Deleted conversations are omitted. */
export async function getConversationsByUuid(reader: Reader, requests: RequestKey[]) {
  const uuids = requests.map(({ conversation }) => conversation);
  const query = reader.selectConversations().where('uuid', 'in', uuids);
  return new Map(
    (uuids.length > 0 ? await query.execute() : []).map((row) => [row.uuid, toConversationRecord(row, reader.codec)]),
  );
}

/** Whether the conversation still waits for the reply to this request. */
export function isAwaitingReply(conversation: ConversationRecord | undefined, { revision }: RequestKey): boolean {
  return conversation?.state.revision === revision;
}
