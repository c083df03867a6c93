import type { BetaWaitTool20261101 } from '@anthropic-ai/sdk/resources/beta';
import { msOptionalToNumber } from '../../protocol/duration.js';
import { getLimits } from '../../agent/limits.js';
import type { Job } from '../../agent/types.js';
import { getErrorMessage } from '../../protocol/errors.js';
import { captureError } from '../../protocol/failures/error-detail.js';
import { recordErrorDetail } from '../../protocol/failures/occurrences.js';
import { moveToBackground, recordToolResult } from '../../protocol/journal/calls.js';
import type { Draft } from '../../protocol/journal/draft.js';
import { getPendingCalls, type Call, type State } from '../../protocol/journal/state.js';
import { buildMessageContent } from '../../protocol/messages/content.js';
import { findClientTool } from '../../protocol/messages/definition.js';
import { TOOL_WORKFLOW_ID_PREFIX, type CallProgress } from '../../protocol/workflow-contract.js';
import type { ConversationRecord } from '../../store/conversation.js';
import type { Change } from '../../store/transaction.js';
import type { Runtime } from '../runtime.js';
import {
  getIdempotencyKey,
  transitionCall,
  getCallProgress,
  type ToolAttempt,
  type Transition,
  type CallContext,
} from './attempt.js';
import { createSubAgent, syncSubAgent, recoverSubAgent } from './sub-agent.js';
import { recoverToolWorkflow, startToolWorkflow, type WorkflowStart } from './tool-workflow.js';

const DEFAULT_WAIT_SECONDS = 3600;
/** Temporal limits a payload to 2 MB, and a codec may add overhead. */
const MAX_ARGUMENT_BYTES = 1_000_000;

export function isWorkflowJob(job: string): boolean {
  return job.startsWith(TOOL_WORKFLOW_ID_PREFIX);
}

/** Records a sub-agent or workflow job. A job starts only after it is recorded, so a crash cannot start it twice. */
export async function startJob(attempt: ToolAttempt, job: Job): Promise<State | undefined> {
  const { runtime, conversation, agent, call, tool, value, input, callInfo } = attempt;
  const hasWaitTool =
    findClientTool(await runtime.cache.getPinnedDefinition(conversation), 'wait')?.type === 'wait_20261101';
  const inBackground = job.background && hasWaitTool && !call.fromCode;
  const recordJob = (change: Change, openCall: Call, id: string, argument?: unknown) => {
    const reason = isWorkflowJob(id) ? 'workflow' : 'agent';
    const { resultChars } = getLimits(agent, change.state);
    change.add({
      type: 'waiting',
      call: call.id,
      tool: call.tool,
      reason,
      job: id,
      resultChars,
      content: { input, argument },
    });
    if (inBackground) moveToBackground(change, openCall);
  };

  let transition: Transition;
  try {
    const toolCall = { ...callInfo, signal: runtime.drainTimeoutSignal };
    if ('agent' in job) {
      const prompt = buildMessageContent(job.prompt(value, toolCall));
      const id = `${job.agent.name}-${getIdempotencyKey(attempt).slice(0, 20)}`;
      transition = async (change, openCall, tx) =>
        (await createSubAgent(tx, change, openCall, { id, agent: job.agent.name, prompt })) &&
        recordJob(change, openCall, id);
    } else {
      const json = JSON.stringify((await job.argument(value, toolCall)) ?? null);
      if (Buffer.byteLength(json) > MAX_ARGUMENT_BYTES) throw new Error("the workflow's argument is over 1 MB.");
      const { workflowType, taskQueue = conversation.taskQueue } = job;
      const timeoutMs = msOptionalToNumber(tool.timeout);
      const argument: WorkflowStart = { workflowType, taskQueue, timeoutMs, input: JSON.parse(json) };
      // The `seq` suffix gives a retry after a failure a new workflow id.
      transition = (change, openCall) =>
        recordJob(
          change,
          openCall,
          `${TOOL_WORKFLOW_ID_PREFIX}${getIdempotencyKey(attempt)}-${change.state.head + 1}`,
          argument,
        );
    }
  } catch (error) {
    const content = `Error: ${runtime.redact(getErrorMessage(error))}`;
    transition = (change, openCall) => {
      recordErrorDetail(change, openCall, captureError(error, runtime.redact));
      recordToolResult(change, openCall, { outcome: 'ran', content, isError: true });
    };
  }
  return (await transitionCall(attempt, transition))?.state;
}

/** Ensures that the call's job is running, or that its result has been recorded. */
export async function syncJob(callContext: CallContext): Promise<CallProgress> {
  const { conversation, call } = callContext;
  if (isWorkflowJob(call.job!)) {
    await startToolWorkflow(callContext);
    return getCallProgress(conversation.state, callContext)!;
  }
  const { state, child } = (await syncSubAgent(callContext)) ?? {};
  return { ...(getCallProgress(state, callContext) ?? { state: 'over' }), child };
}

/** Recovers the jobs of a stalled turn: a job may have been terminated in Temporal, or recorded but never started. */
export async function recoverJobs(runtime: Runtime, conversation: ConversationRecord): Promise<void> {
  for (const call of getPendingCalls(conversation.state)) {
    if (call.job === undefined || !call.wait) continue;
    await (isWorkflowJob(call.job) ? recoverToolWorkflow : recoverSubAgent)({ runtime, conversation, call });
  }
}

/** Handles the API's `wait` tool: returns a result at once if possible, or else waits for a background call. */
export function waitForBackground(draft: Draft, call: Call, tool: BetaWaitTool20261101, input: unknown): void {
  const { background } = draft.state;
  if (background.length === 0) return recordToolResult(draft, call, { outcome: 'ran', content: 'No call is running.' });
  const finishedCall = background.find(({ phase }) => phase === 'done');
  if (finishedCall)
    return recordToolResult(draft, call, { outcome: 'ran', content: `The call ${finishedCall.id} has ended.` });
  // The SDK does not type this tool's input, whose one number is the seconds to wait.
  const requestedSeconds = Object.values(Object(input) as object).find(
    (value): value is number => typeof value === 'number' && value >= 0,
  );
  const seconds = Math.min(requestedSeconds ?? Infinity, tool.max_wait_seconds ?? DEFAULT_WAIT_SECONDS);
  draft.add({
    type: 'waiting',
    call: call.id,
    tool: call.tool,
    reason: 'background',
    deadline: draft.now + Math.ceil(seconds * 1000),
    content: { input },
  });
}
