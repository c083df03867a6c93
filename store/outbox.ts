import { getEntryEvents, type HookEvent } from '../protocol/journal/events.js';
import type { ConversationRecord } from './conversation.js';
import { listFailures } from './failures/read.js';
import { Reader } from './reader.js';
import { NEVER_DUE_AT, type Tables } from './schema.js';

export type OutboxItem = Tables['longturn_outbox'];

/** The `workflow` of an item that tells `onEvent` of a new failure group. Its entry may have an event of its own. */
export const NEW_GROUP_NOTICE = 'failure_group';

/** Records a workflow that is to be signalled when one of the conversation's turns next ends. */
export async function addCaller(
  { db }: Reader,
  { uuid, state }: ConversationRecord,
  caller: Pick<OutboxItem, 'workflow' | 'task_queue'>,
): Promise<void> {
  await db
    .insertInto('longturn_outbox')
    .values({ conversation: uuid, seq: state.head, ...caller, agent: '', due_at: NEVER_DUE_AT, attempts: 0 })
    .onConflict((conflict) =>
      conflict.columns(['conversation', 'seq', 'workflow']).doUpdateSet({ due_at: NEVER_DUE_AT }),
    )
    .execute();
}

export async function markCallersDue({ db }: Reader, conversation: string): Promise<void> {
  await db
    .updateTable('longturn_outbox')
    .set({ due_at: 0 })
    .where('conversation', '=', conversation)
    .where('agent', '=', '')
    .execute();
}

/** Claims due items, oldest first, and hides them from other workers for `claimMs`. Workflow callers have agent ''. */
export async function claimOutboxItems(
  reader: Reader,
  { taskQueue, agents, limit, claimMs }: { taskQueue: string; agents: string[]; limit: number; claimMs: number },
): Promise<OutboxItem[]> {
  const dueKeys = await reader.db
    .selectFrom('longturn_outbox')
    .select(['conversation', 'seq', 'workflow'])
    .where('task_queue', '=', taskQueue)
    .where('agent', 'in', agents)
    .where('due_at', '<=', reader.getTimeSql())
    .orderBy('due_at')
    .orderBy('seq')
    .limit(limit)
    .execute();
  if (dueKeys.length === 0) return [];
  const claimed = await reader.db
    .updateTable('longturn_outbox')
    .set((eb) => ({ due_at: reader.getTimeSql(claimMs), attempts: eb('attempts', '+', 1) }))
    .where((eb) => eb.or(dueKeys.map((key) => eb.and(key))))
    .where('due_at', '<=', reader.getTimeSql())
    .returningAll()
    .execute();
  return claimed.sort((a, b) => a.seq - b.seq);
}

/** Deletes a claimed item, or reschedules it if `retryInMs` is set. A no-op if the row changed since the claim. */
export async function releaseOutboxItem(reader: Reader, item: OutboxItem, retryInMs?: number): Promise<void> {
  const { db } = reader;
  const deleteQuery = db.deleteFrom('longturn_outbox').where((eb) => eb.and(item));
  const updateQuery = db.updateTable('longturn_outbox').where((eb) => eb.and(item));
  await (retryInMs === undefined ? deleteQuery : updateQuery.set({ due_at: reader.getTimeSql(retryInMs) })).execute();
}

/** Undefined if the conversation has been deleted. */
export async function readHookEvent(
  reader: Reader,
  { conversation: uuid, seq, workflow, agent }: OutboxItem,
): Promise<HookEvent | undefined> {
  const query = reader.db.selectFrom('longturn_conversations').select(['id', 'context']).where('uuid', '=', uuid);
  const [row, [entry]] = await Promise.all([query.executeTakeFirst(), reader.readEntries(uuid, { seqs: [seq] })]);
  if (!row || !entry) return undefined;
  const { turn, step, at } = entry;
  const source = {
    id: `${uuid}:${seq}`,
    conversation: row.id,
    agent,
    context: reader.codec.decode<HookEvent['context']>(row.context),
  };
  if (workflow !== NEW_GROUP_NOTICE)
    return { ...getEntryEvents(entry, row.id)[0], ...source, turn, step, at } as HookEvent;
  const [failure] = await listFailures(reader, uuid, seq);
  if (!failure) return undefined;
  const { group: failureGroup, title, kind, tool, call, build, error } = failure;
  const id = `${source.id}:${failureGroup}`;
  return { type: 'failure_group', failureGroup, title, kind, tool, call, build, error, ...source, id, turn, step, at };
}
