import { getBudgetUsd } from '../../protocol/usage.js';
import { claimRequests, releaseRequests, type RequestRelease } from '../../store/batches/claims.js';
import {
  isAwaitingReply,
  getConversationsByUuid,
  DIRECT_BATCH_ID,
  listDueJobs,
  listDueRequests,
  selectBatchRequests,
  updateRequest,
  type BatchRequestRecord,
} from '../../store/batches/requests.js';
import { wakeConversation } from '../../temporal/wake.js';
import type { BatchRuntime } from './context.js';
import { applyClaimDecisions, buildRequests, type BuiltRequest } from './priced-requests.js';

/** The interval at which a released row is woken again, in case a worker died before it sent the wake. */
const WAKE_RETRY_MS = 30_000;

/**
 * Releases rows of direct (unbatched) jobs to send their own requests, within `maxDirect` and the jobs' budgets.
 * Returns whether any request is in flight.
 */
export async function releaseDirectRequests(runtime: BatchRuntime): Promise<boolean> {
  const { journal, taskQueue, settings } = runtime;
  const requestFilter = { taskQueue, agents: [...runtime.agents.keys()], direct: true };
  const inFlight = await syncDirectRequests(runtime);
  // Where jobs belong to tenants, each has its own slots: rows that wait for a rate limit or a budget would hold them all.
  const hasTenants = runtime.resolveClient || [...runtime.agents.values()].some(({ budgets }) => budgets.length > 0);
  const jobs = hasTenants ? await listDueJobs(journal, requestFilter) : [undefined];
  const candidates: BuiltRequest[] = [];
  for (const job of jobs) {
    const freeSlots = settings.maxDirect - inFlight.filter((request) => !job || request.job === job).length;
    const requests = freeSlots > 0 ? await listDueRequests(journal, { ...requestFilter, job }, freeSlots) : [];
    for await (const candidate of buildRequests(runtime, requests, true)) candidates.push(candidate);
  }
  if (candidates.length === 0) return inFlight.length > 0;
  await applyClaimDecisions(
    runtime,
    candidates,
    await journal.transaction((tx) => claimRequests(tx, DIRECT_BATCH_ID, candidates)),
  );
  return (await syncDirectRequests(runtime)).length > 0;
}

/** Records the cost of finished direct requests, wakes those that are due, and returns the unfinished ones. */
async function syncDirectRequests({ journal, temporal, taskQueue }: BatchRuntime): Promise<BatchRequestRecord[]> {
  const requests = await selectBatchRequests(journal, DIRECT_BATCH_ID, taskQueue).execute();
  const conversations = await getConversationsByUuid(journal, requests);
  const finished: RequestRelease[] = [];
  for (const request of requests) {
    const conversation = conversations.get(request.conversation);
    if (!conversation || !isAwaitingReply(conversation, request)) {
      const responses = await journal.readEntryMetadata(request.conversation, {
        types: ['response', 'reply', 'discarded'],
        after: request.revision,
      });
      const usd = responses.reduce(
        (sum, entry) => sum + ('counted' in entry && entry.counted ? 0 : getBudgetUsd(entry.usage)),
        0,
      );
      finished.push({ request, usd });
    } else if (request.due_at <= conversation.readAt) {
      await wakeConversation(temporal(), journal, conversation);
      await updateRequest(journal, request, { due_at: conversation.readAt + WAKE_RETRY_MS });
    }
  }
  await releaseRequests(journal, finished);
  return requests.filter((request) => isAwaitingReply(conversations.get(request.conversation), request));
}
