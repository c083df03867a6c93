import type { Journal } from '../journal.js';
import type { Reader } from '../reader.js';
import type { Tables } from '../schema.js';
import { releaseRequests, type RequestRelease } from './claims.js';
import { selectBatchRequests } from './requests.js';

export type BatchRecord = Tables['longturn_batches'];

export function listBatches({ db }: Reader, taskQueue: string): Promise<BatchRecord[]> {
  return db.selectFrom('longturn_batches').selectAll().where('task_queue', '=', taskQueue).execute();
}

export function findBatch({ db }: Reader, id: string): Promise<BatchRecord | undefined> {
  return db.selectFrom('longturn_batches').selectAll().where('id', '=', id).executeTakeFirst();
}

/** Inserts the batch, or adds `batch.size` to its size if it exists. */
export async function upsertBatch(
  { db }: Reader,
  batch: Pick<BatchRecord, 'id' | 'task_queue' | 'route' | 'context' | 'size'>,
) {
  await db
    .insertInto('longturn_batches')
    .values(batch)
    .onConflict((conflict) =>
      conflict.column('id').doUpdateSet((eb) => ({ size: eb('longturn_batches.size', '+', batch.size) })),
    )
    .execute();
}

/** Compare-and-set: applies `changes` if the row matches `expected`, and returns whether it did. */
export async function updateBatch(
  { db }: Reader,
  expected: Pick<BatchRecord, 'id'> & Partial<BatchRecord>,
  changes: Partial<BatchRecord>,
): Promise<boolean> {
  const update = db.updateTable('longturn_batches').set(changes);
  return (await update.where((eb) => eb.and(expected)).executeTakeFirstOrThrow()).numUpdatedRows > 0;
}

/** Deletes a batch that the API rejected, and requeues its remaining requests. */
export async function deleteBatchAndRequeue(
  journal: Journal,
  { id, task_queue }: Pick<BatchRecord, 'id' | 'task_queue'>,
) {
  const remainingRequests = await selectBatchRequests(journal, id, task_queue).execute();
  const releases: RequestRelease[] = remainingRequests.map((request) => ({ request, requeue: {} }));
  await releaseRequests(journal, releases);
  await deleteBatchIfUnused(journal, id);
}

export async function deleteBatchIfUnused({ db }: Reader, id: string): Promise<void> {
  const requests = db
    .selectFrom('longturn_batch_requests')
    .select('revision')
    .where((eb) => eb('batch', '=', id).or('unread_batch', '=', id));
  await db
    .deleteFrom('longturn_batches')
    .where('id', '=', id)
    .where(({ not, exists }) => not(exists(requests)))
    .execute();
}

export async function hasRequests(reader: Reader, { id, task_queue }: BatchRecord): Promise<boolean> {
  return (await selectBatchRequests(reader, id, task_queue).limit(1).executeTakeFirst()) !== undefined;
}

/** Whether the batch still runs at the API although all its conversations were interrupted, deleted or cancelled. */
export async function needsCancel({ db }: Reader, { id, remote_id, cancelled_at }: BatchRecord): Promise<boolean> {
  if (remote_id === null || cancelled_at !== null) return false;
  const awaitedRequest = await db
    .selectFrom('longturn_batch_requests as r')
    .innerJoin('longturn_conversations as c', 'c.uuid', 'r.conversation')
    .leftJoin('longturn_jobs as j', 'j.id', 'r.job')
    .select('r.revision')
    .where('r.batch', '=', id)
    .where('c.status', '=', 'running')
    .where((eb) => eb('j.cancelled', 'is', null).or('j.cancelled', '=', 0))
    .where(({ not, exists, selectFrom }) =>
      not(
        exists(
          selectFrom('longturn_batch_requests as later')
            .select('later.revision')
            .whereRef('later.conversation', '=', 'r.conversation')
            .whereRef('later.revision', '>', 'r.revision'),
        ),
      ),
    )
    .limit(1)
    .executeTakeFirst();
  return awaitedRequest === undefined;
}
