import { cancellationSignal } from '@temporalio/activity';
import type { BatchActivities, BatchRef, BatchStatus } from '../../protocol/batch-contract.js';
import { findBatch, type BatchRecord } from '../../store/batches/batches.js';
import { getJournalFault } from '../../store/errors.js';
import { guardActivity } from '../guard.js';
import { bindBatchClient } from './clients.js';
import { collectRequests } from './collect.js';
import type { BatchRuntime } from './context.js';
import { failUnreadBatch, handleBatchError, importBatch, pollBatch } from './poll.js';
export function createBatchActivities(runtime: BatchRuntime): BatchActivities {
  const { journal, settings } = runtime;
  const outageStatus = { state: 'processing', waitMs: settings.poll } as const;

  function guardBatch(
    ref: BatchRef,
    handler: (runtime: BatchRuntime, batch: BatchRecord) => Promise<BatchStatus>,
  ): Promise<BatchStatus> {
    const runHandler = async (): Promise<BatchStatus> => {
      const batch = await findBatch(journal, ref.batch);
      if (!batch) return { state: 'done' };
      let boundRuntime = runtime;
      const bindAndHandle = async () => handler((boundRuntime = await bindBatchClient(runtime, batch)), batch);
      const status = await bindAndHandle().catch(async (error: unknown) => {
        // A shutdown or a journal outage must not count as an error of the batch.
        if (getJournalFault(error)) throw error;
        return cancellationSignal().aborted ? outageStatus : handleBatchError(boundRuntime, batch, error);
      });
      // Requests may have been requeued, and replies may have released part of a job's reserved budget.
      if (status.state === 'done') runtime.wakeBatchCollector();
      return status;
    };
    return guardActivity(runtime, ref, runHandler, () => outageStatus);
  }

  return {
    longturnCollectRequests: (ref) =>
      guardActivity(
        runtime,
        ref,
        () => collectRequests(runtime),
        () => ({ batches: [], waitMs: settings.poll }),
      ),
    longturnPollBatch: (ref) => guardBatch(ref, pollBatch),
    longturnImportBatch: (ref) => guardBatch(ref, importBatch),
    longturnFailBatch: (ref, { cause }) =>
      guardActivity(runtime, ref, async () => {
        const batch = await findBatch(journal, ref.batch);
        const message =
          cause === 'timeout' ? 'each attempt lost its worker.' : "each attempt failed; see the workers' logs.";
        if (batch) await failUnreadBatch(runtime, batch, { kind: 'internal', message });
      }),
  };
}
