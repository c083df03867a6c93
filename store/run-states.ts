// What a running tool saves. Each value replaces the last, so it is a row and not an entry, and ends with its call.
import { getPendingCalls, type Call, type State } from '../protocol/journal/state.js';
import type { ConversationRecord } from './conversation.js';
import type { Reader } from './reader.js';

/** The values are wrapped, so that `undefined` can be one. */
export interface RunState {
  progress?: { value: unknown };
  checkpoint?: { value: unknown };
}

/** The latest value that an open call has passed to `reportProgress`. */
export interface ToolProgress {
  call: string;
  tool: string;
  step: number;
  value: unknown;
  at: number;
}

export function listCallsWithRunState(state: State): Call[] {
  return getPendingCalls(state).filter(({ runState }) => runState !== undefined);
}

export async function readRunState({ db, codec }: Reader, conversation: string, seq: number): Promise<RunState> {
  const row = await db
    .selectFrom('longturn_run_states')
    .select(['progress', 'checkpoint'])
    .where((eb) => eb.and({ conversation, seq }))
    .executeTakeFirst();
  const decodeValue = (text?: string | null) => (text ? codec.decode<{ value: unknown }>(text) : undefined);
  return { progress: decodeValue(row?.progress), checkpoint: decodeValue(row?.checkpoint) };
}

/** Stores the values that are set, unless an attempt that started after `key.attempt` has written the row. */
export async function writeRunState(
  reader: Reader,
  key: { conversation: string; seq: number; attempt: number },
  { progress, checkpoint }: RunState,
): Promise<void> {
  const { db, codec } = reader;
  const columns = {
    ...key,
    ...(progress && { progress: codec.encode(progress), progress_at: reader.getTimeSql() }),
    ...(checkpoint && { checkpoint: codec.encode(checkpoint) }),
  };
  await db
    .insertInto('longturn_run_states')
    .values(columns)
    .onConflict((conflict) =>
      conflict
        .columns(['conversation', 'seq'])
        .doUpdateSet(columns)
        .where('longturn_run_states.attempt', '<=', key.attempt),
    )
    .execute();
}

/** Deletes the rows of the `initialCalls` that have a result in the conversation's state. */
export async function deleteEndedRunStates(
  { db }: Reader,
  { uuid }: ConversationRecord,
  initialCalls: Call[],
): Promise<void> {
  const seqs = initialCalls.flatMap(({ phase, runState }) => (phase === 'done' ? runState! : []));
  if (seqs.length > 0)
    await db.deleteFrom('longturn_run_states').where('conversation', '=', uuid).where('seq', 'in', seqs).execute();
}

/** Makes no query unless an open call has saved something. */
export async function listToolProgress(
  { db, codec }: Reader,
  { uuid, state }: ConversationRecord,
): Promise<ToolProgress[]> {
  const calls = listCallsWithRunState(state);
  if (calls.length === 0) return [];
  const rows = await db
    .selectFrom('longturn_run_states')
    .select(['seq', 'progress', 'progress_at'])
    .where('conversation', '=', uuid)
    .where('progress', 'is not', null)
    .execute();
  const rowsBySeq = new Map(rows.map((row) => [row.seq, row]));
  return calls.flatMap(({ id: call, tool, step, runState }) => {
    const row = rowsBySeq.get(runState!);
    return row
      ? { call, tool, step, value: codec.decode<{ value: unknown }>(row.progress!).value, at: row.progress_at! }
      : [];
  });
}
