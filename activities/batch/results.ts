import type {
  BetaMessageBatchIndividualResponse as Line,
  BetaMessageBatchResult as Result,
} from '@anthropic-ai/sdk/resources/beta/messages/batches';
import pMap from 'p-map';
import type { ResolvedBudget } from '../../protocol/budgets.js';
import { getErrorMessage } from '../../protocol/errors.js';
import { getBudgetUsd, calculateBilledUsage, calculateUsage } from '../../protocol/usage.js';
import type { BatchRecord } from '../../store/batches/batches.js';
import { findJob } from '../../store/batches/jobs.js';
import { releaseRequests, type RequestRelease } from '../../store/batches/claims.js';
import {
  isAwaitingReply,
  getConversationsByUuid,
  selectBatchRequests,
  type BatchRequestRecord,
} from '../../store/batches/requests.js';
import { chargeBudgets } from '../../store/budgets.js';
import type { ConversationRecord } from '../../store/conversation.js';
import { NEVER_DUE_AT } from '../../store/schema.js';
import { wakeConversation } from '../../temporal/wake.js';
import { classifyApiError, type ApiFailure } from '../model/api-errors.js';
import { recordDiscardedReply } from '../model/discarded-replies.js';
import { recordFailure } from '../model/failure.js';
import { loadRequestContext } from '../model/request-context.js';
import { commitResponse } from '../model/response.js';
import type { ModelResponse } from '../model/outcome.js';
import type { BatchRuntime } from './context.js';
import { CANCELLED_ERROR, endRowTurn, type RowError } from './row-errors.js';
import { parseCustomId } from './wire-format.js';

const PAGE_SIZE = 50;
const CONCURRENCY = 8;
/** Attempts per request, across batches. Lower than for a direct request, since each may take a day. */
const MAX_ATTEMPTS = 5;

export const EXPIRED_FAILURE: ApiFailure = {
  error: { kind: 'overloaded', message: 'The request expired: the API did not process it within 24 hours.' },
  isTransient: true,
};

/** Imports a stream of results, in any order. Idempotent: results that are already imported are skipped. */
export async function importResults(
  runtime: BatchRuntime,
  batch: BatchRecord,
  lines: AsyncIterable<Line>,
): Promise<void> {
  const page: Line[] = [];
  let lineCount = 0;
  for await (const line of lines) {
    lineCount++;
    if (page.push(line) === PAGE_SIZE) await importResultPage(runtime, batch, page.splice(0));
  }
  if (page.length > 0) await importResultPage(runtime, batch, page);
  if (lineCount < batch.size) throw new Error(`The result stream ended after ${lineCount} of ${batch.size} results.`);
}

async function importResultPage(runtime: BatchRuntime, batch: BatchRecord, lines: Line[]): Promise<void> {
  const { journal, agents } = runtime;
  const results = new Map(lines.map(({ custom_id, result }) => [parseCustomId(custom_id).conversation, result]));
  const pendingQuery = selectBatchRequests(journal, batch.id, batch.task_queue).where('conversation', 'in', [
    ...results.keys(),
  ]);
  const requests = await pendingQuery.execute();
  const conversations = await getConversationsByUuid(journal, requests);

  const importResult = async (request: BatchRequestRecord): Promise<RequestRelease[]> => {
    const result = results.get(request.conversation)!;
    const conversation = conversations.get(request.conversation);
    const agent = agents.get(request.agent);
    if (!agent && isAwaitingReply(conversation, request)) return [];
    const requeue = conversation && (await applyBatchResult(runtime, { batch, request, conversation }, result));
    const usage =
      result.type === 'succeeded' ? calculateUsage(result.message, result.message.model, agent?.prices) : undefined;
    // A deleted conversation has no entry for this reply, but its budgets still pay for it.
    if (!conversation && usage && request.budgets)
      await journal.transaction((tx) => chargeBudgets(tx, JSON.parse(request.budgets!) as ResolvedBudget[], usage));
    return [{ request, requeue: requeue, usd: usage ? getBudgetUsd(usage) : 0 }];
  };
  await releaseRequests(journal, (await pMap(requests, importResult, { concurrency: CONCURRENCY })).flat());
}

interface ResultTarget {
  batch: BatchRecord;
  request: BatchRequestRecord;
  conversation: ConversationRecord;
}

/** Commits a result and wakes its conversation, or returns the fields with which to requeue its request. */
async function applyBatchResult(
  runtime: BatchRuntime,
  target: ResultTarget,
  result: Result,
): Promise<RequestRelease['requeue']> {
  const { batch, request, conversation } = target;
  if (!isAwaitingReply(conversation, request)) {
    // The reply lost a race with an interrupt, or a worker committed it and died before its wake.
    if (result.type === 'succeeded') {
      const billed = calculateBilledUsage(
        result.message,
        result.message.model,
        runtime.agents.get(request.agent)?.prices,
      );
      await recordDiscardedReply(runtime, conversation, { attempt: batch.id, ...billed, afterSeq: request.revision });
    }
  } else if (result.type === 'succeeded') {
    const response = { message: result.message, attempt: batch.id, startedAt: batch.sent_at! };
    await commitBatchResponse(runtime, target, response);
  } else if (result.type === 'canceled') {
    // If Longturn cancelled the batch, requeue: the job may have been resumed. An external cancellation is final.
    if (batch.cancelled_at !== null) return {};
    await endRowTurn(runtime, conversation, CANCELLED_ERROR);
  } else {
    const attempts = request.attempts + 1;
    const failure = result.type === 'errored' ? toApiFailure(result) : EXPIRED_FAILURE;
    const error = { ...failure.error, message: runtime.redact(failure.error.message) };
    const maxAttempts = Math.min(runtime.retry.maximumAttempts, MAX_ATTEMPTS);
    const waitMs = await recordFailure(
      runtime,
      conversation,
      { ...failure, error },
      { attempt: attempts, maxAttempts },
    );
    if (waitMs !== undefined) return { attempts, due_at: conversation.readAt + waitMs };
  }
  await wakeConversation(runtime.temporal(), runtime.journal, conversation);
  return undefined;
}

async function commitBatchResponse(
  runtime: BatchRuntime,
  { request, conversation }: ResultTarget,
  response: ModelResponse,
): Promise<void> {
  const context = await loadRequestContext(runtime, conversation, runtime.agents.get(request.agent)!);
  const state = await commitResponse(runtime, context, response).catch((error: unknown) => {
    // A malformed reply must not block the rest of its batch.
    if (!(error instanceof TypeError)) throw error;
    return endRowTurn(runtime, conversation, { kind: 'internal', message: runtime.redact(getErrorMessage(error)) });
  });
  // A cancelled job keeps its billed replies, but runs no more tools.
  if (state && !state.ended && request.job && (await findJob(runtime.journal, request.job))?.cancelled) {
    await endRowTurn(runtime, { ...conversation, state }, CANCELLED_ERROR);
  }
}

export function toApiFailure({ error: body }: Extract<Result, { type: 'errored' }>): ApiFailure {
  const { type, message, details } = body.error as typeof body.error & { details?: { error_code?: string } };
  return classifyApiError({
    type,
    apiMessage: message,
    errorCode: details?.error_code,
    details,
    requestID: body.request_id,
  });
}

/**
 * Fails the turns that wait for a batch. `resend` first sends their requests again while they have attempts left, and
 * `reread` keeps each request, so that a retry of its turn reads this batch again.
 */
export async function failBatchRequests(
  runtime: BatchRuntime,
  batch: BatchRecord,
  rowError: RowError,
  recovery?: 'resend' | 'reread',
): Promise<void> {
  const { journal, retry } = runtime;
  for (;;) {
    const requests = await selectBatchRequests(journal, batch.id, batch.task_queue).limit(PAGE_SIZE).execute();
    if (requests.length === 0) return;
    const conversations = await getConversationsByUuid(journal, requests);
    const updates = requests.map((request): RequestRelease => {
      const refusals = request.refusals + 1;
      if (recovery === 'resend' && refusals < retry.maximumAttempts) return { request, requeue: { refusals } };
      const isKept = recovery === 'reread' && isAwaitingReply(conversations.get(request.conversation), request);
      return { request, requeue: isKept ? { due_at: NEVER_DUE_AT, unread_batch: batch.id } : undefined };
    });
    for (const { request, requeue } of updates) {
      const conversation = conversations.get(request.conversation);
      if (!requeue?.refusals && conversation && isAwaitingReply(conversation, request))
        await endRowTurn(runtime, conversation, rowError);
    }
    await releaseRequests(journal, updates);
  }
}
