import { randomBytes } from 'node:crypto';
import { cancellationSignal } from '@temporalio/activity';
import pMap from 'p-map';
import type { CollectResult } from '../../protocol/batch-contract.js';
import {
  listBatches,
  deleteBatchIfUnused,
  upsertBatch,
  hasRequests,
  needsCancel,
  updateBatch,
} from '../../store/batches/batches.js';
import { claimRequests } from '../../store/batches/claims.js';
import {
  getDueRequestStats,
  listDueRequests,
  findNextDueTime,
  type RequestFilter,
} from '../../store/batches/requests.js';
import { createBatchClientLoader } from './clients.js';
import type { BatchRuntime } from './context.js';
import { releaseDirectRequests } from './direct.js';
import { getPollIntervalMs } from './poll.js';
import { applyClaimDecisions, buildRequests, type BuiltRequest } from './priced-requests.js';
import { submitBatch, type FilledBatch } from './submit.js';

const PAGE_SIZE = 200;
const SUBMIT_CONCURRENCY = 16;
/** The longest that a request waits for submission while new requests keep arriving. */
const MAX_LINGER_MS = 300_000;

/** One pass of the collector workflow: submits due requests once no more arrive, and lists the open batches. */
export async function collectRequests(runtime: BatchRuntime): Promise<CollectResult> {
  const { journal, taskQueue, settings } = runtime;
  const requestFilter = { taskQueue, agents: [...runtime.agents.keys()], direct: false };
  const hasDirectRequests = await releaseDirectRequests(runtime);
  // A batch without `remote_id` was left by a lost attempt. Set `doubted_at`, so that if that attempt only stalled, its
  // update in `submitBatch` fails.
  for (const { id, remote_id, doubted_at } of await listBatches(journal, taskQueue))
    if (remote_id === null && doubted_at === null)
      await updateBatch(journal, { id }, { doubted_at: await journal.getTime() });
  if (await shouldSubmitBatch(runtime, requestFilter))
    await pMap(await fillBatches(runtime, requestFilter), (batch) => submitBatch(batch.client.runtime, batch), {
      concurrency: SUBMIT_CONCURRENCY,
      stopOnError: false,
    }).catch((error: AggregateError) => Promise.reject(error.errors[0]));

  const batches: CollectResult['batches'] = [];
  for (const batch of await listBatches(journal, taskQueue)) {
    if (await hasRequests(journal, batch))
      batches.push({ id: batch.id, needsCancel: await needsCancel(journal, batch) });
    else await deleteBatchIfUnused(journal, batch.id);
  }
  const [dueAt, now] = [await findNextDueTime(journal, taskQueue), await journal.getTime()];
  if (dueAt === null || hasDirectRequests) return { batches, waitMs: hasDirectRequests ? settings.poll : undefined };
  // A request that stays due may be for an agent that no worker has, so the interval grows with its age.
  return { batches, waitMs: Math.max(dueAt - now, getPollIntervalMs(now - dueAt, settings.poll)) };
}

async function shouldSubmitBatch({ journal, settings }: BatchRuntime, requestFilter: RequestFilter): Promise<boolean> {
  const { count, first, last, replied } = await getDueRequestStats(journal, requestFilter);
  if (count === 0) return false;
  // The longer requests have been arriving, the longer the idle gap required before submission.
  const idleThresholdMs = settings.linger + Math.min((last - first) / 5, 10 * settings.linger);
  const now = await journal.getTime();
  if (count >= settings.maxRequests || now - Math.max(last, replied ?? 0) >= idleThresholdMs) return true;
  return now - Math.max(first, replied ?? 0) >= MAX_LINGER_MS;
}

/** Claims due requests into one batch per client and route. `maxRequests` and `maxBytes` bound the total of all batches. */
async function fillBatches(runtime: BatchRuntime, requestFilter: RequestFilter): Promise<FilledBatch[]> {
  const { journal, settings } = runtime;
  const batches = new Map<string, FilledBatch>();
  const loadClient = createBatchClientLoader(runtime);
  const totals = { requests: 0, bytes: 0 };
  for (let isFull = false; !isFull && !cancellationSignal().aborted;) {
    const page = await listDueRequests(
      journal,
      requestFilter,
      Math.min(PAGE_SIZE, settings.maxRequests - totals.requests),
    );
    if (page.length === 0) break;
    const requestsByKey = new Map<string, BuiltRequest[]>();
    for await (const candidate of buildRequests(runtime, page, false, loadClient)) {
      isFull = totals.requests > 0 && totals.bytes + candidate.bytes > settings.maxBytes;
      if (isFull) break;
      totals.requests++;
      totals.bytes += candidate.bytes;
      const key = `${candidate.client.fingerprint} ${candidate.route}`;
      requestsByKey.set(key, [...(requestsByKey.get(key) ?? []), candidate]);
    }
    for (const [key, candidates] of requestsByKey) {
      const { client, route } = candidates[0]!;
      const batch = batches.get(key) ?? { id: randomBytes(8).toString('hex'), client, route, items: [] };
      const claimed = await claimForBatch(runtime, batch, candidates);
      if (batch.items.push(...claimed) > 0) batches.set(key, batch);
      for (const { bytes } of candidates.filter((candidate) => !claimed.includes(candidate))) {
        totals.requests--;
        totals.bytes -= bytes;
      }
    }
  }
  return [...batches.values()];
}

async function claimForBatch(
  runtime: BatchRuntime,
  { id, client, route }: FilledBatch,
  candidates: BuiltRequest[],
): Promise<BuiltRequest[]> {
  const decisions = await runtime.journal.transaction(async (tx) => {
    const decisions = await claimRequests(tx, id, candidates);
    const readyCount = decisions.filter((decision) => decision === 'now').length;
    const context = client.context ? tx.codec.encode(client.context) : null;
    if (readyCount > 0) await upsertBatch(tx, { id, task_queue: runtime.taskQueue, route, context, size: readyCount });
    return decisions;
  });
  return applyClaimDecisions(runtime, candidates, decisions);
}
