import { isDeepStrictEqual } from 'node:util';
import { cancellationSignal } from '@temporalio/activity';
import { getErrorMessage } from '../../protocol/errors.js';
import { deleteBatchAndRequeue, updateBatch } from '../../store/batches/batches.js';
import { releaseRequests, type RequestRelease } from '../../store/batches/claims.js';
import { classifyApiError, type ApiFailure } from '../model/api-errors.js';
import { getBackoffMs, retryCommit } from '../retries.js';
import type { BatchClient } from './clients.js';
import { getBatchesApi, getRequestOptions, type BatchRuntime } from './context.js';
import { endRowTurn } from './row-errors.js';
import type { BuiltRequest } from './priced-requests.js';
import { getBatchHeaders, formatCustomId, type Route } from './wire-format.js';

export interface FilledBatch {
  id: string;
  client: BatchClient;
  route: string;
  items: BuiltRequest[];
}

/** Creates the batch at the API. A duplicate would be billed, so `sent_at` is stored first and there is no retry. */
export async function submitBatch(runtime: BatchRuntime, batch: FilledBatch): Promise<void> {
  const { journal, log } = runtime;
  const { id, route, items } = batch;
  const unchanged = { id, size: items.length, doubted_at: null };
  if (cancellationSignal().aborted || !(await updateBatch(journal, unchanged, { sent_at: await journal.getTime() })))
    return;

  const requests = items.map(({ request, params }) => ({ custom_id: formatCustomId(id, request), params }));
  const created = await getBatchesApi(runtime)
    .create({ ...(JSON.parse(route) as Route), requests }, getRequestOptions())
    .catch(classifyApiError);
  if ('error' in created) return handleCreateError(runtime, batch, created);

  if (await retryCommit(runtime, () => updateBatch(journal, { id }, { remote_id: created.id }))) return;
  log.warn('A batch was created after another worker had marked it as lost, and may be billed twice. Cancelling it', {
    batch: created.id,
  });
  await getBatchesApi(runtime)
    .cancel(created.id, getBatchHeaders(batch))
    .catch((error: unknown) =>
      log.warn('The batch could not be cancelled', { error: runtime.redact(getErrorMessage(error)) }),
    );
}

async function handleCreateError(
  runtime: BatchRuntime,
  { id, items }: FilledBatch,
  failure: ApiFailure,
): Promise<void> {
  const { journal, log, settings, taskQueue } = runtime;
  const { status = 500, kind } = failure.error;
  const error = { ...failure.error, message: runtime.redact(failure.error.message) };
  if (kind === 'connection' || kind === 'api') {
    log.warn('The API may or may not have created a batch. Searching the batch list', { error: error.message });
    return void (await updateBatch(journal, { id }, { doubted_at: await journal.getTime() }));
  }
  log.warn('The API rejected a batch', { error: error.message, requests: items.length });
  const isTooLarge = status === 413 && items.length > 1;
  // A gateway may have a lower body size limit than the API.
  if (isTooLarge) settings.maxBytes = Math.ceil(items.reduce((sum, { bytes }) => sum + bytes, 0) / 2);

  const updates: RequestRelease[] = [];
  const waitMs = failure.retryAfterMs ?? getBackoffMs(runtime.retry, items[0]!.request.refusals + 1);
  const due_at = (await journal.getTime()) + waitMs;
  for (const item of isTooLarge ? [] : findRejectedRequests(error.message, items)) {
    const request = { ...item.request, batch: id };
    const refusals = request.refusals + 1;
    const canRetry = failure.isTransient && refusals < runtime.retry.maximumAttempts;
    if (!canRetry) await endRowTurn(runtime, item.conversation, error);
    updates.push({ request, requeue: canRetry ? { refusals, due_at } : undefined });
  }
  await releaseRequests(journal, updates);
  await deleteBatchAndRequeue(journal, { id, task_queue: taskQueue });
}

/** The API names only the first invalid request. Include those with the same parameter value, to save uploads. */
function findRejectedRequests(message: string, items: BuiltRequest[]): BuiltRequest[] {
  const [, index, name] = /^requests\.(\d+)(?:\.params\.(\w+))?/.exec(message) ?? [];
  const rejectedRequest = items[Number(index)];
  if (!rejectedRequest) return items;
  if (!name) return [rejectedRequest];
  const getComparedParams = ({ params }: BuiltRequest) => [params.model, params[name as keyof typeof params]];
  return items.filter((item) => isDeepStrictEqual(getComparedParams(item), getComparedParams(rejectedRequest)));
}
