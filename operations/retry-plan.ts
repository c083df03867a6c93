// Decides which of the calls that threw a retry runs again.
import type { Call } from '../protocol/journal/state.js';
import { TOOL_WORKFLOW_ID_PREFIX } from '../protocol/workflow-contract.js';
import type { ConversationRecord } from '../store/conversation.js';
import { listFailureRows } from '../store/failures/read.js';
import type { Reader } from '../store/reader.js';
import type { Transaction } from '../store/transaction.js';

/** A call that threw. `conversation` may be a sub-agent's. */
export interface ThrownCall {
  conversation: string;
  call: string;
}

export interface SkippedCall extends ThrownCall {
  /**
   * - `not_idempotent`: it may have taken effect, so the model is given its error. `rerunTool` would run it.
   * - `already_reported`: its error is already its result in the transcript, so no retry runs it.
   */
  reason: 'not_idempotent' | 'already_reported';
}

/** What a retry does with the calls that threw. */
export interface RetriedCalls {
  rerunCalls: ThrownCall[];
  skippedCalls: SkippedCall[];
}

export interface RetryPlan extends RetriedCalls {
  /** The groups of the failures that ended the turn. */
  groups: string[];
  /** The calls among `rerunCalls` that only `rerunTool` runs, each with its `threw` entry and that entry's group. */
  forcedCalls: (ThrownCall & { seq: number; group?: string })[];
}

/** Covers the sub-agents that failed the turn, at any depth. */
export async function planRetry(
  reader: Reader,
  conversation: ConversationRecord,
  rerunTool = false,
): Promise<RetryPlan> {
  const { id, uuid, state } = conversation;
  const failures = await listFailureRows(reader, uuid);
  const groups = failures.filter(({ status }) => status === 'open').map((failure) => failure.group_id);
  // The model has already replied to the errors of earlier steps.
  const skippedCalls = failures
    .filter(({ status, step }) => status === 'reported' && step === state.step)
    .map(({ call }): SkippedCall => ({ conversation: id, call: call!, reason: 'already_reported' }));
  const plan: RetryPlan = { groups, rerunCalls: [], skippedCalls, forcedCalls: [] };
  for (const call of state.calls.filter(({ phase }) => phase === 'threw')) {
    const thrownCall = { conversation: id, call: call.id };
    const failure = failures.find(({ seq }) => seq === call.result);
    if (call.job !== undefined && !call.job.startsWith(TOOL_WORKFLOW_ID_PREFIX)) {
      const child = await reader.findConversation(call.job);
      if (child?.options.parent?.uuid !== uuid) continue;
      const childPlan = await planRetry(reader, child, rerunTool);
      plan.rerunCalls.push(...childPlan.rerunCalls);
      plan.skippedCalls.push(...childPlan.skippedCalls);
      // An older failure has no `cause` entry that puts it in the same group as the sub-agent's.
      const groupOverride = failure?.cause_seq === call.result && { group: failure?.group_id };
      plan.forcedCalls.push(...childPlan.forcedCalls.map((forcedCall) => ({ ...forcedCall, ...groupOverride })));
    } else if (await isRepeatable(reader, uuid, call)) {
      plan.rerunCalls.push(thrownCall);
    } else if (rerunTool) {
      plan.rerunCalls.push(thrownCall);
      plan.forcedCalls.push({ ...thrownCall, seq: call.result!, group: failure?.group_id });
    } else {
      plan.skippedCalls.push({ ...thrownCall, reason: 'not_idempotent' });
    }
  }
  return plan;
}

/** If the `threw` entry predates `isRepeatable`, a `started` entry shows that the tool is not idempotent. */
async function isRepeatable(reader: Reader, uuid: string, { id, reply }: Call): Promise<boolean> {
  const entries = await reader.readEntryMetadata(uuid, { ref: id, types: ['started', 'threw'], after: reply });
  const threwEntry = entries.findLast((entry) => entry.type === 'threw');
  return threwEntry?.isRepeatable ?? !entries.some((entry) => entry.type === 'started' && !entry.isRerun);
}

/** Makes each of `forcedCalls` pending again, unless it has moved on. Their top-level conversation must be locked. */
export async function recordReruns(tx: Transaction, { forcedCalls }: RetryPlan): Promise<void> {
  for (const { conversation, call: id, seq } of forcedCalls) {
    const change = await tx.tryLock(conversation);
    const call = change?.state.calls.find(({ phase, result }) => phase === 'threw' && result === seq);
    if (call?.id === id) change!.add({ type: 'rerun', call: id, tool: call.tool });
  }
}
