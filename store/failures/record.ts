// Maintains `longturn_failures`, an index of the failures in the journal that holds no content.
import { createHash } from 'node:crypto';
import {
  findOccurrences,
  getFailureCause,
  getOpenFailures,
  type FailureStatus,
} from '../../protocol/failures/occurrences.js';
import { getSignature, type FailureCause } from '../../protocol/failures/signature.js';
import type { NewEntry } from '../../protocol/journal/entries.js';
import { getFailureGroupLabel, type ConversationRecord } from '../conversation.js';
import type { Reader } from '../reader.js';
import type { Tables } from '../schema.js';

export const GROUP_ID_LENGTH = 12;

function getGroupId(cause: FailureCause): string {
  return createHash('sha256').update(getSignature(cause)).digest('hex').slice(0, GROUP_ID_LENGTH);
}

/**
 * Indexes the failures in `entries`, and updates those of `previousOpenFailures` that are no longer open. Returns the
 * `seq` of each failure that is the first of its group. Runs no query unless there is a failure.
 */
export async function recordFailures(
  reader: Reader,
  conversation: ConversationRecord,
  entries: NewEntry[],
  previousOpenFailures = new Map<number, string | undefined>(),
): Promise<number[]> {
  const { occurrences, reportedSeqs } = findOccurrences(entries, previousOpenFailures);
  const openFailures = getOpenFailures(conversation.state);
  const getStatus = (seq: number): FailureStatus =>
    openFailures.has(seq) ? 'open' : reportedSeqs.has(seq) ? 'reported' : 'closed';
  for (const seq of previousOpenFailures.keys()) {
    if (openFailures.has(seq)) continue;
    await reader.db
      .updateTable('longturn_failures')
      .set({ status: getStatus(seq) })
      .where('conversation', '=', conversation.uuid)
      .where('seq', '=', seq)
      .execute();
  }
  const newGroupSeqs: number[] = [];
  for (const { entry, causeEntry, call } of occurrences) {
    const isNewGroup = await insertFailure(reader, conversation, {
      group_id: getGroupId(getFailureCause(causeEntry)),
      seq: entry.seq,
      cause_seq: causeEntry.seq,
      call: call ?? null,
      step: (entry.type === 'end' && entry.content.error?.step) || entry.step,
      at: entry.at,
      build: entry.build ?? null,
      status: 'outcome' in entry ? 'reported' : getStatus(entry.seq),
    });
    if (isNewGroup) newGroupSeqs.push(entry.seq);
  }
  return newGroupSeqs;
}

/** Returns whether the failure is the first of its group. */
async function insertFailure(
  { db }: Reader,
  { uuid: conversation, createdAt }: ConversationRecord,
  row: Omit<Tables['longturn_failures'], 'conversation' | 'previous_at' | 'created_at'>,
): Promise<boolean> {
  const previousFailure = db
    .selectFrom('longturn_failures')
    .select('at')
    .where('conversation', '=', conversation)
    .where('group_id', '=', row.group_id)
    .orderBy('seq', 'desc')
    .limit(1);
  const previousAt = (await previousFailure.executeTakeFirst())?.at;
  await db
    .insertInto('longturn_failures')
    .values({ ...row, conversation, created_at: createdAt, previous_at: previousAt ?? -1 })
    .execute();
  if (previousAt !== undefined) return false;
  await db
    .insertInto('longturn_labels')
    .values({ label: getFailureGroupLabel(row.group_id), conversation, created_at: createdAt })
    .execute();
  const newGroup = await db
    .insertInto('longturn_failure_groups')
    .values({ id: row.group_id })
    .onConflict((conflict) => conflict.doNothing())
    .returning('id')
    .executeTakeFirst();
  return newGroup !== undefined;
}

/** Also deletes the groups that have no other failure, since a group's id is a digest of content. */
export async function deleteFailures({ db }: Reader, uuid: string): Promise<void> {
  const rows = await db
    .deleteFrom('longturn_failures')
    .where('conversation', '=', uuid)
    .returning('group_id')
    .execute();
  for (const id of new Set(rows.map((row) => row.group_id))) {
    const otherFailure = db.selectFrom('longturn_failures').select('seq').where('group_id', '=', id);
    await db
      .deleteFrom('longturn_failure_groups')
      .where((eb) => eb('id', '=', id).and(eb.not(eb.exists(otherFailure))))
      .execute();
  }
}
