import pMap from 'p-map';
import type { StorageId } from '../store/backend.js';
import type { Journal } from '../store/journal.js';

const STORAGE_ID = 'storage_id';

/**
 * If the storage id differs from the one that a worker last recorded, the journal is a copy, and the original may have
 * later entries. Marks each conversation with an open turn as restored, and returns their count.
 */
export async function markRestoredIfCopied(journal: Journal): Promise<number> {
  const [recordedId, currentId] = await Promise.all([journal.getMeta(STORAGE_ID), journal.backend.getStorageId()]);
  if (recordedId === JSON.stringify(currentId)) return 0;
  const isCopy = recordedId !== undefined && isOtherStorage(JSON.parse(recordedId) as StorageId, currentId);
  const openTurns = journal.db
    .selectFrom('longturn_conversations')
    .select('id')
    // The original may also have delivered a scheduled message that is overdue here.
    .where((eb) => eb('status', 'in', ['running', 'waiting']).or('check_at', '<', journal.getTimeSql()));
  const rows = isCopy ? await openTurns.execute() : [];
  await pMap(
    rows,
    ({ id }) =>
      journal.transaction(async (tx) => {
        const change = await tx.tryLock(id);
        change?.add({ type: 'restored' });
        // The sweeper delivers this wake.
        change?.requestWake();
      }),
    { concurrency: 50 },
  );
  await journal.setMeta(STORAGE_ID, JSON.stringify(currentId));
  return rows.length;
}

function isOtherStorage(recorded: StorageId, current: StorageId): boolean {
  return recorded.location !== current.location || current.schemaChangeCount < recorded.schemaChangeCount;
}
