import type { BetaContentBlockParam } from '@anthropic-ai/sdk/resources/beta';
import { findRetentionError } from '../../agent/server-tools.js';
import type { Agent } from '../../agent/types.js';
import type { Fact } from '../../protocol/journal/entries.js';
import { findCompactionEdit, hasIncompleteStep } from '../../protocol/messages/compaction.js';
import type { TurnError } from '../../protocol/outcome.js';
import { createEmptyUsage, calculateBilledUsage } from '../../protocol/usage.js';
import { chargeBudgets } from '../../store/budgets.js';
import type { ConversationRecord } from '../../store/conversation.js';
import { retryCommit, updateConversation } from '../retries.js';
import type { Runtime } from '../runtime.js';
import { recordDiscardedReply } from './discarded-replies.js';
import { handleFailure } from './failure.js';
import { loadRequestContext, loadRequest, type RequestContext } from './request-context.js';
import { streamReply } from './stream.js';

type SummaryFact = Extract<Fact, { type: 'summary' }>;

/** Compacts on demand, between turns or steps. A failure leaves the transcript unchanged. */
export async function compactConversation(
  runtime: Runtime,
  conversation: ConversationRecord,
  agent: Agent,
): Promise<void> {
  const fact = await requestSummary(runtime, conversation, agent);
  if (!fact) return;
  const isCommitted = await retryCommit(runtime, () =>
    updateConversation(runtime, conversation, async (change, tx) => {
      const { compact, full, revision } = change.state;
      const isStillRequested = compact === conversation.state.compact && (compact ?? full);
      if (!isStillRequested || revision !== conversation.state.revision) return false;
      await chargeBudgets(tx, conversation.options.budgets, fact.usage);
      return change.add(fact);
    }),
  );
  if (!isCommitted && fact.attempt)
    await recordDiscardedReply(runtime, conversation, { ...fact, attempt: fact.attempt });
}

async function requestSummary(
  runtime: Runtime,
  conversation: ConversationRecord,
  agent: Agent,
): Promise<SummaryFact | undefined> {
  const { uuid, state } = conversation;
  const createFailedSummary = (error: Omit<TurnError, 'step'>): SummaryFact => ({
    type: 'summary',
    ok: false,
    usage: createEmptyUsage(),
    content: {
      blocks: [],
      error: { ...error, step: state.step, message: `The conversation was not compacted: ${error.message}` },
    },
  });
  if (!state.pin) return createFailedSummary({ kind: 'invalid_request', message: 'it has not started.' });
  const context = await loadRequestContext(runtime, conversation, agent);
  const blockingReason = findCompactionBlocker(context);
  if (blockingReason) return createFailedSummary({ kind: 'invalid_request', message: blockingReason });
  const options = state.compact
    ? (await runtime.journal.getEntry(uuid, state.compact, 'compact')).content
    : { instructions: findCompactionEdit(context.definition)?.instructions ?? undefined };
  const response = await streamReply(runtime, context, await loadRequest(runtime, context, options));
  if (!response) return undefined;
  if ('error' in response) {
    if (!response.isTransient) return createFailedSummary(response.error);
    return handleFailure(runtime, conversation, response);
  }
  const { message, requestId, attempt } = response;
  const billed = calculateBilledUsage(message, context.definition.model, agent.prices);
  const blocks = message.content.filter((block) => block.type === 'compaction' && block.content !== null);
  if (blocks.length === 0)
    return {
      ...createFailedSummary({ kind: 'api', message: `the API gave no summary (${message.stop_reason}).`, requestId }),
      ...billed,
      attempt,
    };
  return { type: 'summary', ok: true, attempt, ...billed, content: { blocks: blocks as BetaContentBlockParam[] } };
}

function findCompactionBlocker({ conversation: { state }, agent, definition }: RequestContext): string | undefined {
  if (hasIncompleteStep(state))
    return 'its last turn ended with a call open, or paused. Retry that turn, or send a message first.';
  if (definition.tools?.some(({ type }) => type === 'wait_20261101'))
    return 'the API does not compact on demand beside background tools. It still does so by itself.';
  return agent.zeroDataRetention ? findRetentionError(definition) : undefined;
}
