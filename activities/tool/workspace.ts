import type { State } from '../../protocol/journal/state.js';
import { Workspace } from '../workspace/workspace.js';
import { findOpenCall, type ToolAttempt } from './attempt.js';

/**
 * Runs `callback` with the conversation's files restored, if the tool works on them. The restore precedes the `started`
 * entry, so that a crash or an error in it leaves no unknown outcome. Returns undefined if the call has changed.
 */
export async function runInWorkspace(
  attempt: ToolAttempt,
  callback: (attempt: ToolAttempt) => Promise<State | undefined>,
): Promise<State | undefined> {
  const { runtime, agent, tool, call } = attempt;
  if (!tool.managedWorkspace) return callback(attempt);
  const { id, uuid } = attempt.conversation;
  const path = Workspace.getPath(tool.managedWorkspace.getRoot(), uuid);
  return runtime.workspaces.runExclusively(path, async () => {
    // Read it again, since another call may have held the directory.
    const conversation = await runtime.journal.findConversation(id);
    if (conversation?.uuid !== uuid || findOpenCall(conversation.state, call)?.phase !== call.phase) return undefined;
    const workspace = new Workspace(runtime, agent, conversation, path);
    let state: State | undefined;
    try {
      await workspace.restore();
      const callInfo = { ...attempt.callInfo, workspaceAliases: workspace.aliases };
      return (state = await callback({ ...attempt, workspace, callInfo }));
    } finally {
      if (!state) runtime.workspaces.needsCleanup = true;
    }
  });
}
