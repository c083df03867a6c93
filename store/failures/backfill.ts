import { FAILURE_ENTRY_TYPES, isFailureEntry } from '../../protocol/failures/occurrences.js';
import type { Entry } from '../../protocol/journal/entries.js';
import { toConversationRecord, type ConversationRecord } from '../conversation.js';
import type { Reader } from '../reader.js';
import type { Transaction } from '../transaction.js';
import { recordFailures } from './record.js';

const PAGE_SIZE = 200;

/**
 * Indexes the failures from before migration 0006, which cannot do so itself: grouping reads encrypted content. Each
 * page is one transaction, so several processes may run this at once, and it resumes after a crash.
 */
export async function backfillFailures(
  journal: Reader & { transaction(work: (tx: Transaction) => Promise<void>): Promise<void> },
): Promise<void> {
  const selectPage = journal.db.selectFrom('longturn_failure_backlog').select('conversation').orderBy('conversation');
  for (;;) {
    const uuids = (await selectPage.limit(PAGE_SIZE).execute()).map((row) => row.conversation);
    if (uuids.length === 0) return;
    await journal.transaction(async (tx) => {
      await tx.lockLineage();
      const claimedRows = await tx.db
        .deleteFrom('longturn_failure_backlog')
        .where('conversation', 'in', uuids)
        .returning('conversation')
        .execute();
      for (const { conversation: uuid } of claimedRows) {
        const row = await tx.selectConversations().where('uuid', '=', uuid).executeTakeFirst();
        const conversation = row && toConversationRecord(row, tx.codec);
        if (conversation) await recordFailures(tx, conversation, await readFailureEntries(tx, conversation));
      }
    });
  }
}

/** Leaves out the entries that a fork has inherited, which are failures of its source. */
async function readFailureEntries(reader: Reader, { uuid, state }: ConversationRecord): Promise<Entry[]> {
  const forkEntry = state.gated === undefined ? undefined : await reader.findLastEntry(uuid, { types: ['fork'] });
  const entries: Entry[] = [];
  for await (const page of reader.readEntryPages(uuid, { types: FAILURE_ENTRY_TYPES, after: forkEntry?.seq }))
    entries.push(...page.filter(isFailureEntry));
  return entries;
}
