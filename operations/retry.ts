import { LongturnError } from '../protocol/errors.js';
import { isBusy, canReplaceDefinition } from '../protocol/journal/state.js';
import { pinDefinition } from '../protocol/journal/turns.js';
import { checkLimits, type Limits } from '../protocol/limits.js';
import type { Definition, DeployedDefinition } from '../protocol/messages/definition.js';
import type { OptionNames } from '../protocol/options.js';
import type { ConversationRecord } from '../store/conversation.js';
import { findDeployedDefinition, listLiveWorkers } from '../store/registry.js';
import type { Change, Transaction } from '../store/transaction.js';

export interface RetryOptions {
  /** Overrides the agent's limits for the rest of this turn. The turn's usage so far still counts. */
  limits?: Partial<Limits>;
  /** Upgrades to the deployed definition first. */
  upgrade?: boolean;
  /**
   * Runs a call that threw again even if its tool is not `idempotent`, with the same input, approval and idempotency
   * key. By setting it you state that the call had no effect. Default: the model is given the call's error.
   */
  rerunTool?: boolean;
}

export interface Upgrade {
  changed: boolean;
  /** Thinking blocks that were signed under the old definition, which the model will no longer see. */
  droppedThinking: number;
}

export const RETRY_OPTION_NAMES: OptionNames<RetryOptions> = { limits: true, upgrade: true, rerunTool: true };

export function checkRetryOptions({ limits, rerunTool = false }: RetryOptions): void {
  if (limits) checkLimits(limits);
  if (typeof rerunTool !== 'boolean')
    throw new LongturnError('invalid_input', `\`rerunTool\` must be true or false; got ${JSON.stringify(rerunTool)}.`);
}

export async function requireDeployedDefinition(
  tx: Transaction,
  { taskQueue, agent }: Pick<ConversationRecord, 'taskQueue' | 'agent'>,
): Promise<DeployedDefinition> {
  const definition = await findDeployedDefinition(tx, taskQueue, agent);
  if (definition) return definition;
  throw new LongturnError(
    'unknown_agent',
    `No worker has deployed an agent ${JSON.stringify(agent)} on "${taskQueue}". Start one first.`,
  );
}

export async function readPinnedDefinition(
  tx: Transaction,
  { conversation, state }: Change,
): Promise<Definition | undefined> {
  return state.pin && (await tx.getEntry(conversation.uuid, state.pin.seq, 'pin')).content;
}

/**
 * Returns the number of thinking blocks that the API will drop. A definition that depends on the context is left for a
 * worker to pin before the next request, and the number is then an upper bound.
 */
export async function pinDeployedDefinition(tx: Transaction, change: Change, model?: string): Promise<number> {
  const deployed = await requireDeployedDefinition(tx, change.conversation);
  if (!deployed.dependsOnContext && !change.state.repin?.upgrade)
    return pinDefinition(change, await readPinnedDefinition(tx, change), {
      ...deployed,
      model: model ?? deployed.model,
    });
  change.add({ type: 'repin', upgrade: true, model });
  return change.state.thinking;
}

export async function upgradeDefinition(tx: Transaction, change: Change): Promise<Upgrade> {
  const { head, ended } = change.state;
  const { taskQueue, agent } = change.conversation;
  const workers = await listLiveWorkers(tx, taskQueue);
  if (workers.length > 0 && !workers.some(({ agents }) => agents.includes(agent))) {
    const message = `No running worker on "${taskQueue}" has an agent ${JSON.stringify(agent)}. Deploy it first.`;
    throw new LongturnError('unknown_agent', message);
  }
  const droppedThinking = await pinDeployedDefinition(tx, change);
  if (!ended) change.requestWake();
  return { changed: change.state.head > head, droppedThinking };
}

/** Reopens a turn that failed or stopped. One that is still open is left as it is, for the caller to wake. */
export async function reopenTurn(tx: Transaction, change: Change, options: RetryOptions): Promise<Upgrade | undefined> {
  const { state, conversation } = change;
  const limits = options.limits && checkLimits(options.limits);
  if (!isBusy(state) && state.turn === 0)
    throw new LongturnError(
      'conflict',
      `Conversation "${conversation.id}" has had no turn, so there is nothing to retry.`,
    );
  if (!isBusy(state) && state.ended?.status === 'completed') {
    const rerunNote = options.rerunTool ? ' A call whose error the model was told of cannot be run again.' : '';
    throw new LongturnError(
      'conflict',
      `The last turn of "${conversation.id}" completed, so there is nothing to retry.${rerunNote} Send a message, or fork it.`,
    );
  }
  const upgraded = options.upgrade || canReplaceDefinition(state) ? await upgradeDefinition(tx, change) : undefined;
  if (!isBusy(state) || (limits && !state.ended)) change.add({ type: 'retry', limits });
  change.requestWake();
  return upgraded;
}
