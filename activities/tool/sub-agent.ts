import type { BetaContentBlockParam } from '@anthropic-ai/sdk/resources/beta';
import { getLimits } from '../../agent/limits.js';
import { chargeParent, failDeletedSubAgentCall } from '../../operations/sub-agents.js';
import { addContextEntry } from '../../operations/update-context.js';
import { recordToolResult } from '../../protocol/journal/calls.js';
import { endTurn } from '../../protocol/journal/endings.js';
import {
  findPendingCall,
  getBudgetCounters,
  isBusy,
  isGated,
  type Call,
  type State,
} from '../../protocol/journal/state.js';
import { findReachedLimit, type Limits } from '../../protocol/limits.js';
import { buildResultContent, type ValidatedContent } from '../../protocol/messages/content.js';
import { getToolKeyFromLabel } from '../../protocol/messages/definition.js';
import type { CallProgress } from '../../protocol/workflow-contract.js';
import { readTurnContext } from '../../store/context.js';
import type { ConversationRecord } from '../../store/conversation.js';
import { listFailures } from '../../store/failures/read.js';
import type { Change, Transaction } from '../../store/transaction.js';
import { updateConversation } from '../retries.js';
import type { Runtime } from '../runtime.js';
import { findOpenCall, type CallContext } from './attempt.js';

const MAX_DEPTH = 10;

/** Creates the sub-agent's conversation with its first message. Returns false if the call was rejected instead. */
export async function createSubAgent(
  tx: Transaction,
  parent: Change,
  call: Call,
  { id, agent, prompt }: { id: string; agent: string; prompt: ValidatedContent<BetaContentBlockParam> },
): Promise<boolean> {
  const { conversation, state } = parent;
  const { awaited: _awaited, parent: grandparentLink, ...inherited } = conversation.options;
  const parentLink = {
    id: conversation.id,
    uuid: conversation.uuid,
    call: call.id,
    depth: (grandparentLink?.depth ?? 0) + 1,
    seq: state.head + 1,
    rootTurn: grandparentLink?.rootTurn ?? `${conversation.uuid}/${state.turn}`,
  };
  const options = { ...inherited, parent: parentLink };
  const context = await readTurnContext(tx, conversation);
  const child =
    parentLink.depth <= MAX_DEPTH && (await tx.createConversation({ ...conversation, id, agent, context, options }));
  if (!child) {
    const content = `Not run: sub-agents nest at most ${MAX_DEPTH} deep.`;
    recordToolResult(parent, call, { outcome: 'forbidden', content, isError: true });
    return false;
  }
  child.add({ type: 'queued', id: call.id, media: prompt.media, authors: state.authors, content: prompt.blocks });
  if (state.deferredContextSeq) addContextEntry(child, conversation.context);
  // Sub-agents of a fork, a rewind or a restored turn inherit its approval requirement, so that no side effect is repeated.
  if (isGated(state)) child.add({ type: 'fork', from: conversation.id, reopens: false, gated: true });
  if (state.restored) child.add({ type: 'restored' });
  return true;
}

/** Records a finished sub-agent's result. If the parent's turn was retried, first retries the failed sub-agent. */
export function syncSubAgent(
  callContext: CallContext,
): Promise<{ state: State; child?: CallProgress['child'] } | undefined> {
  const { runtime, conversation, call } = callContext;
  return updateConversation(runtime, conversation, async (parent, tx) => {
    const openCall = parent.state.ended ? undefined : findOpenCall(parent.state, call);
    if (!openCall) return { state: parent.state };
    const locked = await tx.tryLock(openCall.job!);
    const child = locked?.conversation.options.parent?.uuid === conversation.uuid ? locked : undefined;
    if (openCall.phase === 'threw' && child) await retrySubAgent(runtime, tx, parent, openCall, child);
    await collectSubAgentResult(runtime, tx, parent, openCall, child?.conversation);
    const isNew = child?.state.turn === 0;
    return { state: parent.state, child: isNew ? { id: openCall.job!, taskQueue: conversation.taskQueue } : undefined };
  });
}

async function retrySubAgent(
  runtime: Runtime,
  tx: Transaction,
  parent: Change,
  call: Call,
  child: Change,
): Promise<void> {
  const { uuid } = parent.conversation;
  const { content } = (await tx.findLastEntry(uuid, { ref: call.id, types: ['waiting'] }))!;
  parent.add({ type: 'waiting', call: call.id, tool: call.tool, reason: 'agent', job: call.job, content });
  if (isBusy(child.state) || child.state.ended?.status === 'completed') return;
  // A sub-agent has its own limits. The parent's retry raises only the one that stopped it.
  const limit = await findOwnReachedLimit(runtime, tx, child.conversation);
  const raisedLimit =
    limit && (await tx.findLastEntry(uuid, { types: ['retry'], after: call.result }))?.limits?.[limit];
  child.add({ type: 'retry', limits: limit && raisedLimit !== undefined ? { [limit]: raisedLimit } : undefined });
  child.requestWake();
}

/** Returns the limit that stopped a conversation or its descendant, unless that limit belongs to an ancestor. */
async function findOwnReachedLimit(
  runtime: Runtime,
  tx: Transaction,
  { uuid, agent, state }: ConversationRecord,
): Promise<keyof Limits | undefined> {
  const { limit, call } = (await tx.getEntry(uuid, state.ended!.seq, 'end')).content.error ?? {};
  if (limit !== 'usd' && limit !== 'tokens') return limit;
  if (findReachedLimit(getBudgetCounters(getLimits(runtime.agents.get(agent), state), state))) return limit;
  const job = call && findPendingCall(state, call)?.job;
  const descendant = job ? await tx.findConversation(job) : undefined;
  return descendant?.state.ended && findOwnReachedLimit(runtime, tx, descendant);
}

/** Charges `child`'s usage to `parent`, and records its result if it has ended. Returns whether the wait ended. */
export async function collectSubAgentResult(
  runtime: Runtime,
  tx: Transaction,
  parent: Change,
  call: Call,
  child: ConversationRecord | undefined,
): Promise<boolean> {
  if (!child) return (failDeletedSubAgentCall(parent, call), true);
  chargeParent(parent, call, child);
  if (isBusy(child.state) || !call.wait) return false;
  const { ending, content: answer } = await tx.getEntry(child.uuid, child.state.ended!.seq, 'end');
  const { text, error } = answer;
  const agent = runtime.agents.get(parent.conversation.agent);
  const isResumable = ending.status === 'failed' || ending.kind === 'limit';
  const failsTurn =
    agent?.tools.get(getToolKeyFromLabel(call.tool))?.onError === 'fail' && parent.state.calls.includes(call);
  // The parent's failure joins the group of the sub-agent's, so that a retry of that group reaches the parent.
  const failure =
    error &&
    (await listFailures(tx, child.uuid)).findLast(({ status, call }) => status === 'open' && call === error.call);
  if (failure)
    parent.add({
      type: 'cause',
      call: call.id,
      content: { kind: failure.kind, tool: failure.tool, error: failure.error },
    });
  if (error && isResumable && failsTurn) {
    const message = `Sub-agent ${child.id}: ${error.message}`;
    const cause = { ...error, message, step: call.step, tool: call.tool, call: call.id };
    parent.add({ type: 'threw', call: call.id, tool: call.tool, content: cause });
    if (!parent.state.ended) endTurn(parent, ending, { error: cause });
    return true;
  }
  const result = error ? `The sub-agent did not finish: ${error.message}\n\n${text}`.trim() : text;
  const content = buildResultContent(result, getLimits(agent, parent.state).resultChars);
  const editedInput =
    call.edited && (await tx.getEntry(parent.conversation.uuid, call.wait.seq, 'waiting')).content.input;
  recordToolResult(parent, call, { outcome: 'ran', content, isError: error !== undefined, editedInput });
  return true;
}

/** Recovers a call whose sub-agent ended or was deleted without the parent being updated. */
export async function recoverSubAgent({ runtime, conversation, call }: CallContext): Promise<void> {
  await updateConversation(runtime, conversation, async (parent, tx) => {
    const openCall = findOpenCall(parent.state, call);
    if (
      openCall?.wait &&
      (await collectSubAgentResult(runtime, tx, parent, openCall, await tx.findConversation(openCall.job!)))
    )
      parent.requestWake();
  });
}
