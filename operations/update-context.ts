import { isDeepStrictEqual } from 'node:util';
import { LongturnError } from '../protocol/errors.js';
import { getPendingCalls, isBusy } from '../protocol/journal/state.js';
import { computeLabels } from '../store/conversation.js';
import { listSubAgentIds } from '../store/sub-agents.js';
import type { Change, Transaction } from '../store/transaction.js';
import { toJsonContext } from './context.js';

type Context = Record<string, unknown>;

/** Merges `fields` into the context of a locked conversation and of all its sub-agents. */
export async function updateContext(tx: Transaction, root: Change, fields: Context, by?: string): Promise<void> {
  const { id, options, context: previous } = root.conversation;
  if (options.parent) {
    const message = `Conversation "${id}" is a sub-agent's, and has the context of its caller. Update "${options.parent.id}".`;
    throw new LongturnError('conflict', message);
  }
  const context = toJsonContext({ ...previous, ...fields });
  if (isDeepStrictEqual(context, previous)) return;
  if (!options.initialLabels) await tx.updateOptions(root.conversation, { initialLabels: computeLabels(previous) });
  const changes = [root];
  for (const change of changes) {
    addContextEntry(change, context, by);
    for (const childId of await listSubAgentIds(tx, change.conversation.uuid)) changes.push(await tx.lock(childId));
  }
}

export function addContextEntry(change: Change, context: Context, by?: string): void {
  const { state, conversation } = change;
  // A sub-agent that has yet to start serves the turn of its caller.
  const deferred = (conversation.options.parent ? isBusy(state) : !state.ended) || undefined;
  change.add({ type: 'context', by, deferred, content: { previous: conversation.context, context } });
  // The worker refuses a call that waits for approval, if its tool is no longer enabled.
  if (!state.ended && getPendingCalls(state).some(({ wait }) => wait?.reason === 'approval')) change.requestWake();
}
