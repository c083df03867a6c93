import type { BetaToolResultBlockParam } from '@anthropic-ai/sdk/resources/beta';
import { createNote } from '../messages/content.js';
import { createEmptyMedia } from '../messages/images.js';
import { normalizeToolResult, createResultBlock, type ResultInput } from '../messages/results.js';
import type { TurnError } from '../outcome.js';
import { formatIsoTime } from '../time.js';
import { applyDueEscalation } from './approvals.js';
import type { Draft } from './draft.js';
import { failTurn } from './endings.js';
import type { DecisionFact, Outcome } from './entries.js';
import { getPendingCalls, type Call } from './state.js';

const MAX_ERROR_CHARS = 2000;

export interface CallResultInput extends ResultInput {
  outcome: Outcome;
  by?: string;
}

/** Records a call's single result, normalized so that the API accepts the next request. */
export function recordToolResult(draft: Draft, call: Call, result: CallResultInput): void {
  const { outcome, by } = result;
  const { blocks, media, isError } = normalizeToolResult(call, result);
  const isBackground = draft.state.background.includes(call);
  const content: BetaToolResultBlockParam = {
    ...createResultBlock(call, blocks),
    ...(isBackground ? { status: isError ? 'failed' : 'completed' } : isError && { is_error: true }),
  };
  const type = isBackground ? 'finished' : 'result';
  const withdrawn = call.hasOpenRequest;
  draft.add({ type, call: call.id, tool: call.tool, outcome, isError, by, job: call.job, withdrawn, media, content });
  if (!isBackground) return;
  for (const waitCall of getPendingCalls(draft.state).filter(({ wait }) => wait?.reason === 'background')) {
    recordToolResult(draft, waitCall, { outcome: 'ran', content: `The call ${call.id} has ended.` });
  }
}

/** Records a `running` placeholder result, so that the turn continues while the call's job runs. */
export function moveToBackground(draft: Draft, call: Call): void {
  const content = {
    ...createResultBlock(call, [createNote('Started. The result will follow.')]),
    status: 'running' as const,
  };
  const result = { call: call.id, tool: call.tool, isError: false, media: createEmptyMedia(), content };
  draft.add({ type: 'result', outcome: 'ran', running: true, job: call.job, ...result });
}

export function recordDenial(
  draft: Draft,
  call: Call,
  denial: Pick<DecisionFact, 'by' | 'roles' | 'channel' | 'content'>,
): void {
  const {
    by,
    content: { reason },
  } = denial;
  draft.add({
    type: 'decision',
    call: call.id,
    tool: call.tool,
    decision: 'denied',
    ...denial,
    request: call.wait?.request,
  });
  recordToolResult(draft, call, { outcome: 'denied', content: describeDenial(reason), isError: true, by });
}

export function describeDenial(reason?: string | null): string {
  return `Not run: a person denied this call.${reason ? ` Reason: ${reason}` : ''}`;
}

export function createToolError({ id, tool, step }: Call, message: string): TurnError {
  return { kind: 'tool', message: message.slice(0, MAX_ERROR_CHARS).toWellFormed(), step, tool, call: id };
}

/** For `onError: 'fail'`: fails the turn and leaves the call pending, for a retry to run again or to report. */
export function failCall(draft: Draft, call: Call, message: string, isRepeatable = true): void {
  const error = createToolError(call, message);
  draft.add({ type: 'threw', call: call.id, tool: call.tool, isRepeatable, content: error });
  if (!draft.state.ended) failTurn(draft, error);
}

/** The result has the time, which the model needs to choose a later `until`. */
export function endSleep(draft: Draft, call: Call, cause: string): void {
  recordToolResult(draft, call, { outcome: 'ran', content: `${cause} The time is ${formatIsoTime(draft.now)}.` });
}

/** Ends the open turn's sleeps if a message is queued. */
export function wakeSleepingCalls(draft: Draft): void {
  const { ended, queue, calls } = draft.state;
  if (ended || queue.length === 0) return;
  for (const call of calls.filter(({ wait }) => wait?.reason === 'sleep'))
    endSleep(draft, call, 'A new message ended the sleep early.');
}

/** Ends the call's wait if its deadline has passed. Clients call it too, so a late approval fails without a worker. */
export function expireCall(draft: Draft, call: Call): boolean {
  if (call.wait?.deadline === undefined || call.wait.deadline > draft.now) return false;
  if (call.wait.reason === 'sleep') return (endSleep(draft, call, 'The sleep has ended.'), true);
  if (call.wait.reason === 'background') {
    recordToolResult(draft, call, { outcome: 'ran', content: 'The wait timed out. No call has ended yet.' });
    return true;
  }
  if (call.wait.reason === 'result') {
    const message = 'No result arrived within the timeout of the tool. The call may or may not have taken effect.';
    if (call.wait.failsAtDeadline) failCall(draft, call, message);
    else recordToolResult(draft, call, { outcome: 'unknown', content: message, isError: true });
    return true;
  }
  const { request } = call.wait;
  draft.add({
    type: 'decision',
    call: call.id,
    tool: call.tool,
    decision: 'timeout',
    by: 'timeout',
    request,
    content: {},
  });
  recordToolResult(draft, call, {
    outcome: 'denied',
    content: 'Not run: nobody approved this call in time.',
    isError: true,
  });
  return true;
}

/** Records the call's escalation if it is due. Clients call it too, so the added roles can decide without a worker. */
export function escalateCall(draft: Draft, { id: call, tool, wait }: Call): void {
  if (!wait?.request) return;
  const request = applyDueEscalation(wait.request, draft.now);
  if (request !== wait.request)
    draft.add({ type: 'escalation', call, tool, deadline: wait.deadline, request, source: wait.seq });
}

/** Records the call's reminder if it is due. */
export function remindApprovers(draft: Draft, { id: call, tool, wait }: Call): void {
  if (wait?.request && (wait.remindAt ?? Infinity) <= draft.now)
    draft.add({ type: 'reminder', call, tool, deadline: wait.deadline, request: wait.request, source: wait.seq });
}

/** The earliest of the wait's deadline, reminder and escalation, if it has any. */
export function getNextTimerTime({ deadline, remindAt, request }: NonNullable<Call['wait']>): number | undefined {
  const times = [deadline, remindAt, request?.escalation?.at].filter((time) => time !== undefined);
  return times.length > 0 ? Math.min(...times) : undefined;
}

/** Records an error result for each pending call, which tells the model whether the call may have run. */
export function closePendingCalls(draft: Draft, reason: string, calls = getPendingCalls(draft.state)): void {
  for (const call of calls) {
    // Recording a background call's result also completes the `wait` calls that were blocked on it.
    if (call.phase === 'done') continue;
    const isUnstarted = call.hasOpenRequest || call.wait?.reason === 'approval' || call.wait?.reason === 'background';
    const content = isUnstarted
      ? `Not run: ${reason}.`
      : call.wait?.reason === 'sleep'
        ? `The sleep ended early: ${reason}.`
        : call.phase === 'threw'
          ? `The call failed with an error, and ${reason}. It may have taken effect in part.`
          : `No result: ${reason} before this call ended. It may or may not have taken effect.`;
    recordToolResult(draft, call, { outcome: 'interrupted', content, isError: true });
  }
}
