// Tells the model, once in a turn, that the turn is near a limit.
import type { Limits } from '../limits.js';
import { createNote } from '../messages/content.js';
import { formatDurationMs } from '../time.js';
import { getTotalTokens } from '../usage.js';
import { getMaxDurationMs } from './deadlines.js';
import type { Draft } from './draft.js';
import type { State } from './state.js';
import { canAppendInput } from './turns.js';

const NEAR_FRACTION = 0.8;
/** A limit is also near if what remains covers fewer average steps than this, since a large step can skip the margin. */
const NEAR_STEP_COUNT = 1.5;

/** What remains of each limit that is near, as text. `isForSubAgent` omits `steps`, which sub-agents do not spend. */
export function listNearLimits(limits: Limits, state: State, now: number, isForSubAgent = false): string[] {
  const { steps, usd, usage } = state.spent;
  const describeIfNear = (used: number, max: number, format: (remaining: number) => string, activeUsed = used) => {
    const isNear = used >= NEAR_FRACTION * max || (steps > 0 && max - used <= (NEAR_STEP_COUNT * activeUsed) / steps);
    return isNear ? [format(Math.max(0, max - used))] : [];
  };
  const { startedAt = now, sleepMs = 0 } = state.ended ? {} : { ...state.clock };
  const elapsedMs = now - startedAt;
  const formatSteps = (count: number) => (count <= 1 ? 'only your next reply' : `${Math.ceil(count)} replies`);
  return [
    ...describeIfNear(elapsedMs, getMaxDurationMs(state) ?? Infinity, formatDurationMs, elapsedMs - sleepMs),
    ...(isForSubAgent ? [] : describeIfNear(steps, limits.steps, formatSteps)),
    ...describeIfNear(usd, limits.usd, (remaining) => `$${Number(remaining.toPrecision(3))} of usage`),
    ...describeIfNear(getTotalTokens(usage), limits.tokens, (remaining) => `${Math.floor(remaining)} tokens`),
  ];
}

/**
 * Appends the notice if `nearLimits` is not empty, or withdraws one that a retry or a fork has outdated. It only
 * appends, so thinking signatures and the prompt cache stay valid. Returns whether it added an entry.
 */
export function appendLimitNotice(draft: Draft, nearLimits: string[]): boolean {
  const { state } = draft;
  const isNear = nearLimits.length > 0;
  // A pending move, such as a higher `max_tokens`, repeats the last request, and a partial reply must continue first.
  const canAppend = canAppendInput(state) && !state.finishing && !state.last && state.partial.length === 0;
  if (!canAppend || state.limitNotice === 'given' || (!isNear && !state.limitNotice)) return false;
  const text = isNear
    ? `This turn is near its limit, and is stopped when it reaches it. What remains: ${nearLimits.join('; ')}. ` +
      'Save your work and give your final answer before then, with what you have and what is left to do.'
    : 'The limits of this turn were raised, so the earlier notice no longer applies. Go on with the task.';
  draft.add({ type: 'inserted', role: 'user', limitNotice: isNear ? 'near' : 'lifted', content: [createNote(text)] });
  return true;
}
