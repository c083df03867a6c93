// `longturn retry` with filters.
import { setTimeout as sleep } from 'node:timers/promises';
import type {
  BulkRetryOptions,
  BulkRetryResult,
  Longturn,
  RetriedCalls,
  SkippedCall,
  ThrownCall,
} from '../client/index.js';
import { describeDroppedThinking, describeError, describeStatus, toOutcome, type Outcome } from './describe.js';
import { pickFilter } from './filters.js';
import type { FollowFlags } from './follow/index.js';
import { POLL_MS } from './follow/idle-ticks.js';
import { listWaitingCalls } from './follow/waiting-calls.js';
import { EXIT_CODE, printResult, printStderr } from './output.js';
import { withProgress } from './progress.js';
import { formatCount, toSingleLine } from './text.js';
import { runWithWatchdog } from './watchdog.js';

export interface RetryFlags extends FollowFlags, Omit<BulkRetryOptions, 'onProgress' | 'signal'> {
  detach?: boolean;
}

const SKIP_EXPLANATIONS: Record<SkippedCall['reason'], string> = {
  not_idempotent:
    'the tool is not idempotent, so the model gets the error instead. If the call had no effect, --rerun-tool runs it.',
  already_reported: 'the model was already told of the error. Send a message, or fork at that step.',
};

/** Says how many of the calls that threw run again, and how many do not. */
export function printRetriedCalls({ rerunCalls, skippedCalls }: RetriedCalls): void {
  if (rerunCalls.length > 0) printStderr(`${formatCount(rerunCalls.length, 'call')} that threw will be run again.`);
  for (const [reason, explanation] of Object.entries(SKIP_EXPLANATIONS)) {
    const callCount = skippedCalls.filter((call) => call.reason === reason).length;
    if (callCount > 0)
      printStderr(`${formatCount(callCount, 'call')} that threw will not be run again: ${explanation}`);
  }
}

export function reportDryRun(result: { ids: string[] }, flags: RetryFlags): void {
  printResult(flags, result, () => result.ids.map(toSingleLine));
  printStderr(`${formatCount(result.ids.length, 'conversation')} would be retried.`);
}

export async function retryMatches(longturn: Longturn, flags: RetryFlags): Promise<void> {
  const { limits, upgrade, rerunTool, perSecond, tryFirst } = flags;
  const options = { ...pickFilter(flags), limits, upgrade, rerunTool, perSecond, tryFirst };
  const plan = await longturn.retry({ ...options, dryRun: true });
  printRetriedCalls(plan);
  if (plan.excludedIds.length > 0) {
    printStderr(
      `${formatCount(plan.excludedIds.length, 'conversation')} will be left out, since a call there threw for another cause too. Select by --status failed to run both.`,
    );
  }
  if (flags.dryRun) return reportDryRun(plan, flags);

  const runRetry = (signal?: AbortSignal) =>
    withProgress('Retrying', (onProgress) => longturn.retry({ ...options, signal, onProgress }));
  const [firstId] = plan.ids;
  const retried = await (tryFirst && firstId
    ? runWithWatchdog(flags, () => longturn.conversation(firstId).checkWorker(), runRetry)
    : runRetry());
  const { ids, stopped, excludedIds, skippedCalls, droppedThinking } = retried;
  printStderr(
    `Retried ${formatCount(ids.length, 'conversation')}. ${upgrade ? describeDroppedThinking(droppedThinking) : ''}`,
  );
  if (stopped) {
    printStderr(
      `Stopped, since ${stopped.failedIds.length} of the first ${ids.length} failed the same way. ${formatCount(stopped.remainingCount, 'conversation')} not retried.`,
    );
  }
  if (stopped || excludedIds.length > 0 || (ids.length === 0 && skippedCalls.length > 0))
    process.exitCode = EXIT_CODE.failed;
  if (flags.detach) printResult(flags, retried, () => ids.map(toSingleLine));
  else await reportOutcomes(longturn, retried, flags);
}

async function reportOutcomes(longturn: Longturn, retried: BulkRetryResult, flags: RetryFlags): Promise<void> {
  const outcomes = await waitForOutcomes(longturn, retried.ids, flags);
  const { skippedCalls, skippedRootIds } = await findSkippedCalls(longturn, retried);
  const results = outcomes.map((outcome) => ({
    ...outcome,
    isRecovered: outcome.status === 'completed' && !skippedRootIds.has(outcome.id),
  }));
  const unrecovered = results.filter(({ isRecovered }) => !isRecovered);
  if (unrecovered.length > 0) process.exitCode = EXIT_CODE.failed;
  const describeOutcome = (outcome: Outcome) =>
    outcome.status === 'completed'
      ? 'ended without the call that threw'
      : `${describeStatus(outcome)} ${outcome.error ? describeError(outcome.error) : ''}`;
  const recoveredCount = results.length - unrecovered.length;
  const skipSummary = `${formatCount(skippedCalls.length, 'call')} that threw ${skippedCalls.length === 1 ? 'was' : 'were'} not run again. A conversation that ended without its call is not counted as completed.`;
  printResult(flags, { ...retried, skippedCalls, recoveredCount, results }, () => [
    ...unrecovered.map((outcome) => `${toSingleLine(outcome.id)} ${describeOutcome(outcome)}`),
    `${recoveredCount} of ${results.length} completed.`,
    ...(skippedCalls.length > 0 ? [skipSummary] : []),
  ]);
}

/** Reads what became of each call, which differs from the plan if a deploy has changed the tool's `idempotent`. */
async function findSkippedCalls(longturn: Longturn, { rerunCalls, skippedCalls: plannedSkips }: RetriedCalls) {
  const skippedCalls: SkippedCall[] = [];
  const skippedRootIds = new Set<string>();
  for (const thrownCall of [...plannedSkips, ...rerunCalls]) {
    let summary = await longturn.find(thrownCall.conversation);
    const wasReported = 'reason' in thrownCall && thrownCall.reason === 'already_reported';
    if (!summary || !(wasReported || (await isReported(longturn, thrownCall)))) continue;
    skippedCalls.push({ reason: 'not_idempotent', ...thrownCall });
    while (summary?.parent) summary = await longturn.find(summary.parent);
    if (summary) skippedRootIds.add(summary.id);
  }
  return { skippedCalls, skippedRootIds };
}

async function isReported(longturn: Longturn, { conversation, call }: ThrownCall): Promise<boolean> {
  const failures = await longturn.conversation(conversation).listFailures();
  return failures.findLast((failure) => failure.call === call)?.status === 'reported';
}

/** Polls each conversation until its turn ends. One that waits for a person is returned as `waiting` at once. */
async function waitForOutcomes(longturn: Longturn, ids: string[], flags: RetryFlags): Promise<Outcome[]> {
  if (ids.length === 0) return [];
  const results: Outcome[] = [];
  const checkWorker = () => longturn.conversation(ids[results.length] ?? ids[0]!).checkWorker();
  await withProgress('Running', (updateProgress) =>
    runWithWatchdog(flags, checkWorker, async (signal) => {
      while (results.length < ids.length) {
        updateProgress({ done: results.length, total: ids.length });
        const snapshot = await longturn.conversation(ids[results.length]!).status();
        const isBusy = snapshot.status === 'running' || snapshot.status === 'waiting';
        if (!isBusy) results.push(toOutcome(snapshot));
        else if ((await listWaitingCalls(longturn, snapshot.id)).length === 0)
          await sleep(POLL_MS, undefined, { signal });
        else results.push({ ...toOutcome(snapshot), status: 'waiting' });
      }
      updateProgress({ done: ids.length, total: ids.length });
    }),
  );
  return results;
}
