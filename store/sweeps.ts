import { sql, type RawBuilder } from 'kysely';
import { getIdleUntil } from '../protocol/journal/deadlines.js';
import { isBusy, type State } from '../protocol/journal/state.js';
import { toConversationRecord, type ConversationRecord } from './conversation.js';
import { Reader } from './reader.js';

const PAGE_SIZE = 100;
/** A writer that has not crashed sends its wake signal within this time. */
const UNREAD_GRACE_MS = 2000;
const MIN_CHECK_INTERVAL_MS = 10_000;
const MAX_CHECK_INTERVAL_MS = 3_600_000;
/** A workflow's timer has taken effect within this time after its deadline, unless its run or its worker is lost. */
export const TIMER_GRACE_MS = 3000;

/** The `check_at` after a commit. A conversation that waits only for timers is not checked until the first is overdue. */
export function getFirstCheckTime(state: State, now: number): number | null {
  const idleUntil = getIdleUntil(state);
  if (idleUntil !== undefined) return Math.max(idleUntil, now) + TIMER_GRACE_MS;
  // Rounded to seconds, because PostgreSQL skips index maintenance only if an update changes no indexed value.
  return isBusy(state) || state.compact ? Math.floor(now / 1000) * 1000 + MIN_CHECK_INTERVAL_MS : null;
}

/** Claims conversations whose wake signal may not have been sent. They are due again after `UNREAD_GRACE_MS`. */
export function claimUnreadConversations(reader: Reader, taskQueue: string): Promise<ConversationRecord[]> {
  return claimDueRows(reader, taskQueue, 'unread_at', reader.getTimeSql(-UNREAD_GRACE_MS), reader.getTimeSql());
}

/** Claims open turns whose workflow run is due for a check. The interval doubles up to `MAX_CHECK_INTERVAL_MS`. */
export function claimDueForRunCheck(reader: Reader, taskQueue: string): Promise<ConversationRecord[]> {
  const now = reader.getTimeSql();
  const idleMs = sql`(${now} - updated_at)`;
  const nextCheck = sql<number>`${now} + case
    when ${idleMs} < ${sql.lit(MIN_CHECK_INTERVAL_MS)} then ${sql.lit(MIN_CHECK_INTERVAL_MS)}
    when ${idleMs} > ${sql.lit(MAX_CHECK_INTERVAL_MS)} then ${sql.lit(MAX_CHECK_INTERVAL_MS)} else ${idleMs} end`;
  return claimDueRows(reader, taskQueue, 'check_at', now, nextCheck);
}

/** Moves the next run check to `delayMs` from now, unless it is earlier. The default retries a check that failed. */
export async function rescheduleRunCheck(reader: Reader, id: string, delayMs = UNREAD_GRACE_MS): Promise<void> {
  if (delayMs >= MAX_CHECK_INTERVAL_MS) return;
  await reader.db
    .updateTable('longturn_conversations')
    .set({ check_at: reader.getTimeSql(delayMs) })
    .where('id', '=', id)
    .where('check_at', '>', reader.getTimeSql(delayMs))
    .execute();
}

/** Sets `column` to `nextValue` where it is below `dueBefore`. Among concurrent workers, exactly one claims each row. */
async function claimDueRows(
  reader: Reader,
  taskQueue: string,
  column: 'unread_at' | 'check_at',
  dueBefore: RawBuilder<number>,
  nextValue: RawBuilder<number>,
): Promise<ConversationRecord[]> {
  const { db, codec } = reader;
  const dueRows = await db
    .selectFrom('longturn_conversations')
    .select('id')
    .where('task_queue', '=', taskQueue)
    .where(column, '<', dueBefore)
    .orderBy(column)
    .limit(PAGE_SIZE)
    .execute();
  const records: ConversationRecord[] = [];
  // Update one row per statement: locking several rows out of parent-first order could deadlock.
  for (const { id } of dueRows) {
    const claim = db
      .updateTable('longturn_conversations')
      .set(column, nextValue)
      .where('id', '=', id)
      .where(column, '<', dueBefore);
    const row = await claim.returningAll().returning(reader.getTimeSql().as('read_at')).executeTakeFirst();
    if (row) records.push(toConversationRecord(row, codec));
  }
  return records;
}
