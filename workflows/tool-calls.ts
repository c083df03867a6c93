import {
  CancellationScope,
  ParentClosePolicy,
  setCurrentDetails,
  startChild,
  workflowInfo,
} from '@temporalio/workflow';
import {
  CONVERSATION_WORKFLOW,
  type CallPlan,
  type CallProgress,
  type ConversationRef,
  type StepResult,
} from '../protocol/workflow-contract.js';
import { ignoreAlreadyStarted, runTool, shouldSkipWait } from './activities.js';
import { getWaitTimeoutMs } from './deadline-timer.js';
import type { WakeSignal } from './wake-signal.js';

/** Runs a step's client calls: lanes concurrently, each lane's calls in order. Returns early if the turn ends. */
export async function runToolCalls(
  conversation: ConversationRef,
  { seq, calls = [] }: StepResult,
  wakeSignal: WakeSignal,
  maxAttempts: number,
): Promise<void> {
  const waitDescriptions = new Map<string, string>();
  const updateDetails = () => setCurrentDetails([...waitDescriptions.values()].slice(0, 20).join('\n\n'));
  let shouldStop = false;

  async function runToolCall(plan: CallPlan): Promise<void> {
    let rerouteCount = 0;
    while (!shouldStop) {
      const hasWakeSignal = wakeSignal.createWakeCheck(plan.id);
      const progress = await runTool(
        { ...conversation, call: plan.id, seq, checkpoint: wakeSignal.checkpoint },
        plan,
        maxAttempts,
        rerouteCount > 0,
      );
      rerouteCount = progress.reroute ? rerouteCount + 1 : 0;
      const { state, reason, child } = progress;
      if (wakeSignal.checkpoint && progress.progress)
        wakeSignal.checkpoint = { ...wakeSignal.checkpoint, progress: progress.progress };
      if (child) await startSubAgent(conversation, child);
      if (state === 'settled') return;
      shouldStop ||= state === 'over';
      if (state === 'released' || shouldSkipWait(rerouteCount)) continue;

      waitDescriptions.set(plan.id, `\`${plan.tool}\` (${plan.id}) waits for: ${reason}.`);
      updateDetails();
      if (!shouldStop) await wakeSignal.waitUntil(() => shouldStop || hasWakeSignal(), getWaitTimeoutMs(progress));
      waitDescriptions.delete(plan.id);
      updateDetails();
      shouldStop ||= workflowInfo().continueAsNewSuggested;
    }
  }

  await Promise.all(
    groupByLane(calls).map(async (lane) => {
      for (const plan of lane) await runToolCall(plan);
    }),
  );
}

function groupByLane(calls: CallPlan[]): CallPlan[][] {
  const lanes = new Map<string | CallPlan, CallPlan[]>();
  for (const plan of calls) lanes.set(plan.lane ?? plan, [...(lanes.get(plan.lane ?? plan) ?? []), plan]);
  return [...lanes.values()];
}

/** The child outlives this run, which may continue as new or fail. Interrupts propagate through the journal. */
async function startSubAgent(
  { journal }: ConversationRef,
  { id, taskQueue }: NonNullable<CallProgress['child']>,
): Promise<void> {
  const options = {
    workflowId: id,
    taskQueue,
    args: [{ journal, id }],
    memo: { journal },
    parentClosePolicy: ParentClosePolicy.ABANDON,
  };
  await CancellationScope.nonCancellable(() => startChild(CONVERSATION_WORKFLOW, options)).catch(ignoreAlreadyStarted);
}
