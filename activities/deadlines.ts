// Applies a conversation's deadlines. The workflow's timer, the other activities and the sweeper may all do so.
import { deliverDueMessages } from '../operations/scheduled-messages.js';
import { chargeParent, interruptWithSubAgents } from '../operations/sub-agents.js';
import { msOptionalToNumber } from '../protocol/duration.js';
import { closePendingCalls } from '../protocol/journal/calls.js';
import { getMaxDurationMs, getNextDeadline, getTurnDeadline } from '../protocol/journal/deadlines.js';
import { endTurn } from '../protocol/journal/endings.js';
import { getPendingCalls, isBusy, type Call } from '../protocol/journal/state.js';
import { beginTurn, recordAgentDuration } from '../protocol/journal/turns.js';
import { getToolKeyFromLabel } from '../protocol/messages/definition.js';
import type { TurnError } from '../protocol/outcome.js';
import { formatDurationMs } from '../protocol/time.js';
import type { ConversationRecord } from '../store/conversation.js';
import type { Change, Transaction } from '../store/transaction.js';
import { updateConversation } from './retries.js';
import type { Runtime } from './runtime.js';

type StopCause = Pick<TurnError, 'message' | 'limit' | 'max'>;

/** It has no `limit`, so that the parent's retry does not raise the sub-agent's own. */
const PARENT_DEADLINE_CAUSE = { message: "The parent's turn reached its time limit." };

/** Stops a turn that is past `limits.duration`, and queues the messages that are due. Returns the next deadline. */
export function applyDeadlines(runtime: Runtime, conversation: ConversationRecord): Promise<number | undefined> {
  const agent = runtime.agents.get(conversation.agent);
  return updateConversation(runtime, conversation, async (change, tx) => {
    const { state } = change;
    // A deploy may have raised the limit.
    if (agent && !state.ended) recordAgentDuration(change, msOptionalToNumber(agent.limits.duration));
    if ((getTurnDeadline(state) ?? Infinity) <= change.now) {
      const max = getMaxDurationMs(state)!;
      const message = `The turn reached its limit of ${formatDurationMs(max)}. To go on, retry with a higher limits.duration.`;
      await stopTurnAtDeadline(runtime, tx, change, { limit: 'duration', max, message });
    }
    await deliverDueMessages(tx, change);
    return getNextDeadline(state);
  });
}

/**
 * Stops the turn and its sub-agents. A call that a retry can safely resume stays open: a sub-agent, an idempotent call
 * or one that has not started. Every other call gets an error result, as after an interrupt.
 */
async function stopTurnAtDeadline(runtime: Runtime, tx: Transaction, change: Change, cause: StopCause): Promise<void> {
  const { state, conversation } = change;
  // A sub-agent that no worker has started yet needs a turn to stop.
  if (state.ended) beginTurn(change);
  const error = { kind: 'limit', step: state.step, ...cause } as const;
  const callsToClose: Call[] = [];
  for (const call of getPendingCalls(state)) {
    const child = call.job === undefined ? undefined : await tx.tryLock(call.job);
    const isSubAgent = child !== undefined && child.conversation.options.parent?.uuid === conversation.uuid;
    const isInBackground = state.background.includes(call);
    if (isInBackground || !(isSubAgent || canRunAgain(runtime, conversation, call))) callsToClose.push(call);
    if (!isSubAgent || !isBusy(child.state)) continue;
    if (isInBackground) await interruptWithSubAgents(tx, child);
    else await stopTurnAtDeadline(runtime, tx, child, PARENT_DEADLINE_CAUSE);
    chargeParent(change, call, child.conversation);
    if (!isInBackground) change.add({ type: 'threw', call: call.id, tool: call.tool, content: error });
  }
  closePendingCalls(change, 'the turn reached its time limit', callsToClose);
  endTurn(change, { status: 'stopped', stopReason: 'limit' }, { error, timedOut: true });
  change.requestWake();
}

function canRunAgain({ agents }: Runtime, { agent }: ConversationRecord, call: Call): boolean {
  const tool = agents.get(agent)?.tools.get(getToolKeyFromLabel(call.tool));
  if (call.wait || call.hasOpenRequest) return false;
  return call.phase !== 'started' || tool?.idempotent === true || tool?.readOnly === true;
}
