import { findToolCondition, isToolEnabled } from '../../agent/contextual-definition.js';
import { getErrorMessage } from '../../protocol/errors.js';
import { createToolError, recordToolResult } from '../../protocol/journal/calls.js';
import { failTurn } from '../../protocol/journal/endings.js';
import { getToolKeyFromLabel } from '../../protocol/messages/definition.js';
import type { CallContext, ToolAttempt, Transition } from './attempt.js';
import { runContextFunctions } from './check-timeout.js';

/**
 * Returns the transition that refuses the call, unless its tool is enabled. It uses the latest context and not the
 * turn's, so that an update revokes a tool at once.
 */
export async function findRefusal({ runtime, conversation, call }: CallContext): Promise<Transition | undefined> {
  const agent = runtime.agents.get(conversation.agent);
  const key = getToolKeyFromLabel(call.tool);
  if (!agent || !findToolCondition(agent, key)) return undefined;
  try {
    const name = `The \`isEnabled\` of tool "${key}"`;
    if (await runContextFunctions(name, isToolEnabled(agent, key, conversation.context))) return undefined;
  } catch (error) {
    return (change) => failTurn(change, createToolError(call, runtime.redact(getErrorMessage(error))));
  }
  const content =
    call.phase === 'started' || call.phase === 'threw'
      ? 'Not run again: this tool is no longer enabled. An earlier attempt may have taken effect.'
      : 'Not run: this tool is no longer enabled for this conversation.';
  return (change, openCall) => recordToolResult(change, openCall, { outcome: 'forbidden', content, isError: true });
}

/** Whether `isEnabled` must be evaluated again, because the context was updated while the call's rules ran. */
export async function isEnabledCheckStale({ runtime, conversation, agent, call }: ToolAttempt): Promise<boolean> {
  if (!findToolCondition(agent, getToolKeyFromLabel(call.tool))) return false;
  const current = await runtime.journal.findConversation(conversation.id);
  return current?.state.contextSeq !== conversation.state.contextSeq;
}
