import { getLimits } from '../../agent/limits.js';
import type { Agent } from '../../agent/types.js';
import { msOptionalToNumber } from '../../protocol/duration.js';
import { Draft } from '../../protocol/journal/draft.js';
import { failTurn } from '../../protocol/journal/endings.js';
import { appendLimitNotice, listNearLimits } from '../../protocol/journal/limit-notice.js';
import {
  getLimitCounters,
  getUndecided,
  isAwaitingBackgroundCalls,
  isBusy,
  hasRunnableCalls,
  canReplaceDefinition,
} from '../../protocol/journal/state.js';
import {
  appendQueuedMessages,
  beginTurn,
  appendContinuationPrompt,
  pinDefinition,
  attachUploads,
  omitRefusedTurn,
  recordAgentDuration,
} from '../../protocol/journal/turns.js';
import { findReachedLimit } from '../../protocol/limits.js';
import { needsSummary } from '../../protocol/messages/compaction.js';
import { hasCodeExecution } from '../../protocol/messages/definition.js';
import {
  applyEvaluation,
  getEvaluationVersion,
  isCompactingUnpinned,
  needsEvaluation,
  type PinEvaluation,
} from './pin.js';

/** `limit` means that a request is due but the turn has reached a limit. */
export type NextRequest = 'reply' | 'summary' | 'limit' | 'none';

/**
 * Adds the entries that must precede the next request, and returns which request to send. `contextError` is the result
 * of validating the context, and `evaluation` that of its functions. The caller computes both first, since user code must
 * not run inside a transaction.
 */
export function prepareNextRequest(
  draft: Draft,
  agent: Agent,
  contextError: string | undefined,
  evaluation?: PinEvaluation,
): NextRequest {
  const { state } = draft;
  const isAtLimit = () => findReachedLimit(getLimitCounters(getLimits(agent, state), state)) !== undefined;
  if (getUndecided(state)) return 'none';
  const usesEvaluation = needsEvaluation(state, agent);
  if (usesEvaluation && evaluation?.version !== getEvaluationVersion(state)) return 'none';
  if (usesEvaluation && (!isBusy(state) || isCompactingUnpinned(state))) applyEvaluation(draft, evaluation!);
  else if (isCompactingUnpinned(state)) pinDefinition(draft, undefined, agent.definition);
  if (state.ended && state.isRefused && agent.repair && (state.compact || state.queue.length > 0))
    omitRefusedTurn(draft);
  if (state.ended && state.compact) return 'summary';
  if (state.ended && state.queue.length === 0) return 'none';
  if (needsSummary(state) && (state.ended || !isAtLimit())) return 'summary';
  const needsPin = !state.pin || canReplaceDefinition(state);
  if (state.ended) beginTurn(draft);
  if (usesEvaluation) applyEvaluation(draft, evaluation!);
  else if (needsPin) pinDefinition(draft, undefined, agent.definition);
  if (state.ended) return 'none';
  recordAgentDuration(draft, msOptionalToNumber(agent.limits.duration));
  if (hasRunnableCalls(state)) return 'none';
  appendQueuedMessages(draft);
  if (isAwaitingBackgroundCalls(state)) return 'none';

  if (contextError) {
    const message = `The context does not fit agent "${agent.name}": ${contextError}`;
    failTurn(draft, { kind: 'invalid_request', step: state.step + 1, message });
    return 'none';
  }
  if (isAtLimit()) return 'limit';
  appendContinuationPrompt(draft);
  if (state.uploads && hasCodeExecution(agent.definition)) attachUploads(draft);
  appendLimitNotice(draft, listNearLimits(getLimits(agent, state), state, draft.now));
  return 'reply';
}
