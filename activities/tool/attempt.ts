import { createHash } from 'node:crypto';
import type { BetaToolUseBlock } from '@anthropic-ai/sdk/resources/beta';
import type { Agent, Tool, ToolCall } from '../../agent/types.js';
import { expireCall, getNextTimerTime } from '../../protocol/journal/calls.js';
import { findPendingCall, type Call, type State } from '../../protocol/journal/state.js';
import { isClientCall } from '../../protocol/messages/blocks.js';
import type { Definition } from '../../protocol/messages/definition.js';
import type { CallProgress } from '../../protocol/workflow-contract.js';
import type { ConversationRecord } from '../../store/conversation.js';
import type { Change, Transaction } from '../../store/transaction.js';
import { updateConversation } from '../retries.js';
import type { Runtime } from '../runtime.js';
import type { Workspace } from '../workspace/workspace.js';

/** A tool call and its conversation, as read at the start of an attempt. */
export interface CallContext {
  runtime: Runtime;
  conversation: ConversationRecord;
  call: Call;
}

export interface ParsedInput {
  /** The parsed input, which is passed to the tool's `run`. */
  value: unknown;
  /** `value` as JSON, for approvers and the journal. */
  input: unknown;
  /** The input before the schema parsed it. */
  rawInput: unknown;
}

/** A call whose tool this worker has, and whose input is valid. */
export interface ToolAttempt extends CallContext, ParsedInput {
  agent: Agent;
  tool: Tool;
  definition: Definition;
  /** Set once the conversation's files are restored, for a tool that works on them. */
  workspace?: Workspace;
  isReadOnly: boolean;
  /** Whether this call is safe to run again under its idempotency key. */
  isIdempotent: boolean;
  /** The call metadata passed to the tool and its rules, without the abort signal. */
  callInfo: Omit<ToolCall, 'signal'>;
  /** Set once the tool runs. Adds its last progress value, in the commit of the call's result. */
  addProgressEntry?(change: Change): void;
}

/** Finds the same call in a later `state`, if it is still open. Compares `reply` too, since ids can repeat. */
export function findOpenCall(state: State, { id, reply }: Call): Call | undefined {
  const call = findPendingCall(state, id);
  return call?.reply === reply ? call : undefined;
}

export type Transition = (change: Change, call: Call, tx: Transaction) => unknown;

/** Applies `transition` under the lock, unless the call has changed since it was read. Returns the state either way. */
export function transitionCall(
  { runtime, conversation, call }: CallContext,
  transition: Transition,
): Promise<{ state: State; isApplied: boolean } | undefined> {
  return updateConversation(runtime, conversation, async (change, tx) => {
    const currentCall = findOpenCall(change.state, call);
    const isApplied =
      !change.state.ended &&
      currentCall?.phase === call.phase &&
      currentCall.approval === call.approval &&
      currentCall.signatures?.at(-1)?.seq === call.signatures?.at(-1)?.seq &&
      currentCall.wait?.seq === call.wait?.seq;
    if (isApplied && !expireCall(change, currentCall)) await transition(change, currentCall, tx);
    return { state: change.state, isApplied };
  });
}

/** Returns the call's status for the workflow, or undefined if the activity can advance the call further now. */
export function getCallProgress(
  state: State | undefined,
  { call, conversation }: CallContext,
): CallProgress | undefined {
  if (!state || state.ended) return { state: 'over' };
  const currentCall = findOpenCall(state, call);
  if (!currentCall || !state.calls.includes(currentCall)) return { state: 'settled', progress: state.workerEntryCount };
  if (!currentCall.wait) return undefined;
  const timerTime = getNextTimerTime(currentCall.wait);
  return {
    state: 'waiting',
    reason: currentCall.wait.reason,
    waitMs: timerTime && timerTime - conversation.readAt,
    dueAt: timerTime,
  };
}

export async function loadToolUse({ runtime, conversation, call }: CallContext): Promise<BetaToolUseBlock> {
  const reply = await runtime.cache.getEntry(conversation, call.reply, 'reply');
  // A copy, since a tool may change its input and the reply is cached.
  return structuredClone(reply.content.content.filter(isClientCall).find(({ id }) => id === call.id)!);
}

export function getIdempotencyKey({ conversation, call }: CallContext): string {
  return createHash('sha256').update(`${conversation.uuid}/${call.step}/${call.id}`).digest('hex').slice(0, 32);
}
