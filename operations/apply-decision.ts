// Finds the call that a decision is for, and applies the decision under the lock of that call's conversation.
import { setTimeout as sleep } from 'node:timers/promises';
import { LongturnError } from '../protocol/errors.js';
import { escalateCall, expireCall } from '../protocol/journal/calls.js';
import { type WaitReason, findPendingCall, type Call } from '../protocol/journal/state.js';
import { checkName } from '../store/conversation.js';
import { listSubAgentsWithCall } from '../store/sub-agents.js';
import type { Change, Transaction } from '../store/transaction.js';

/** A call's id, with the fields of the event or list item that it came from. */
export interface CallTarget {
  call: string;
  conversation?: string;
  version?: number;
}

/** An approval, denial or response. `waitReasons` lists the kinds of wait that it can resolve. */
export interface Decision<Result = void> {
  waitReasons: readonly WaitReason[];
  apply(tx: Transaction, change: Change, call: Call, target: CallTarget): Result | Promise<Result>;
}

// A call is visible before a worker has checked its input and approval rule, so an early decision polls.
const GATE_POLL = { maxAttempts: 100, intervalMs: 50 };

/** Applies the decision if the call still waits for one. The first to take the conversation's lock wins. */
export async function applyDecision<Result>(
  write: <Value>(callback: (tx: Transaction) => Promise<Value>) => Promise<Value>,
  lock: (tx: Transaction) => Promise<Change>,
  target: CallTarget,
  decision: Decision<Result>,
): Promise<Result> {
  const id = target.call;
  checkName("A call's id", id);
  for (let attempt = 1; ; attempt++) {
    // The error is returned instead of thrown, so that an expiry detected in this transaction is still committed.
    const outcome = await write(async (tx) => {
      const change = await lockCallOwner(tx, await lock(tx), target);
      const call = findPendingCall(change.state, id);
      change.requestWake(call && change.state.calls.includes(call) ? id : undefined);
      const expiry = call?.wait?.reason === 'approval' ? 'denied when its approval timed out' : 'ended by its timeout';
      if (call && expireCall(change, call)) return createDecidedError(id, expiry, change.now);
      if (call?.wait && decision.waitReasons.includes(call.wait.reason)) {
        escalateCall(change, call);
        return { result: await decision.apply(tx, change, call, target) };
      }
      const isBeforeGate = call?.phase === 'pending' && !(call.approval && decision.waitReasons.includes('approval'));
      return isBeforeGate && !change.state.ended && attempt < GATE_POLL.maxAttempts
        ? 'retry'
        : createNotWaitingError(tx, change, id, decision.waitReasons);
    });
    if (outcome === 'retry') await sleep(GATE_POLL.intervalMs);
    else if ('result' in outcome) return outcome.result;
    else throw outcome;
  }
}

/** Returns the conversation that made the call: `root`, or one of its sub-agents at any depth. */
async function lockCallOwner(tx: Transaction, root: Change, { call, conversation }: CallTarget): Promise<Change> {
  const ownCall = findPendingCall(root.state, call);
  const isOwn =
    conversation === undefined ? ownCall && ownCall.wait?.reason !== 'agent' : conversation === root.conversation.id;
  if (isOwn) return root;
  const ownerIds = await listSubAgentsWithCall(tx, root.conversation.id, call);
  const ownerId = ownerIds.find((id) => id === conversation);
  if (ownerId !== undefined) return tx.lock(ownerId);
  if (ownerIds.length === 0 || conversation !== undefined) return root;
  if (ownerIds.length === 1) return tx.lock(ownerIds[0]!);
  throw new LongturnError(
    'conflict',
    `Several sub-agents have a call ${call}. Decide it in its own conversation: ${ownerIds.join(', ')}.`,
  );
}

function createDecidedError(call: string, description: string, at: number): LongturnError {
  return new LongturnError(
    'already_decided',
    `Call ${call} was already ${description}, at ${new Date(at).toISOString()}.`,
  );
}

async function createNotWaitingError(
  tx: Transaction,
  { conversation, state }: Change,
  id: string,
  waitReasons: readonly WaitReason[],
): Promise<LongturnError> {
  const call = findPendingCall(state, id);
  if (call?.hasOpenRequest && !call.wait)
    return new LongturnError(
      'conflict',
      `Call ${id} waits for a worker to check its input. Decide it when it is listed again.`,
    );
  const callEntries = await tx.readEntryMetadata(conversation.uuid, {
    ref: id,
    types: ['decision', 'result', 'finished'],
    after: call?.reply,
  });
  const decisionEntry = callEntries.filter((entry) => entry.type === 'decision').findLast(({ pending }) => !pending);
  const resultEntry = callEntries.findLast((entry) => entry.type !== 'decision');
  if (
    decisionEntry &&
    !call?.hasOpenRequest &&
    (waitReasons.includes('approval') || decisionEntry.decision !== 'approved')
  ) {
    const description =
      decisionEntry.decision === 'timeout'
        ? 'denied when its approval timed out'
        : `${decisionEntry.decision} by ${decisionEntry.by}`;
    return createDecidedError(id, description, decisionEntry.at);
  }
  if (!call && resultEntry)
    return createDecidedError(
      id,
      resultEntry.by ? `answered by ${resultEntry.by}` : `settled (${resultEntry.outcome})`,
      resultEntry.at,
    );
  if (!call) {
    const message = `Conversation "${conversation.id}" has no open call ${id}. \`longturn approvals\` lists those that wait.`;
    return new LongturnError('unknown_call', message);
  }
  const reason = call.wait?.reason;
  if (reason === 'approval') return new LongturnError('conflict', `Call ${id} waits for approval. Approve or deny it.`);
  if (reason === 'result' || reason === 'unknown')
    return new LongturnError('conflict', `Call ${id} waits for its result. Use respond.`);
  return new LongturnError(
    'conflict',
    `Call ${id} does not wait for a person: it is running, or no worker has started it.`,
  );
}
