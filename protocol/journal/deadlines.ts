// The times at which a conversation changes without input: its turn's `limits.duration`, and its scheduled messages.
import { msOptionalToNumber } from '../duration.js';
import type { EntryMetadata } from './entries.js';
import { getConversationStatus, getPendingCalls, isBusy, type State } from './state.js';

export function getMaxDurationMs({ limits, agentDurationMs }: State): number | undefined {
  return msOptionalToNumber(limits?.duration) ?? agentDurationMs;
}

/** When the open turn reaches `limits.duration`. */
export function getTurnDeadline(state: State): number | undefined {
  const maxMs = getMaxDurationMs(state);
  return state.ended || !state.clock || maxMs === undefined ? undefined : state.clock.startedAt + maxMs;
}

/** The time for which the workflow sets the conversation's timer. */
export function getNextDeadline(state: State): number | undefined {
  return findEarliest([getTurnDeadline(state), state.scheduled?.[0]?.deliverAt]);
}

export function hasDueDeadline({ state, readAt }: { state: State; readAt: number }): boolean {
  return (getNextDeadline(state) ?? Infinity) <= readAt;
}

/** The times at which the open turn's `sleep` calls end. */
export function getWakeTimes(state: State): number[] {
  return state.ended ? [] : state.calls.flatMap(({ wait }) => (wait?.reason === 'sleep' ? wait.deadline! : []));
}

/** When a conversation that waits only for timers next has work. Undefined if it waits for anything else, or nothing. */
export function getIdleUntil(state: State): number | undefined {
  const isAsleep = () =>
    getConversationStatus(state) === 'waiting' &&
    getPendingCalls(state).every(({ wait }) => !wait || wait.reason === 'sleep');
  const isIdle = isBusy(state) ? isAsleep() : !state.compact;
  return isIdle ? findEarliest([getNextDeadline(state), ...getWakeTimes(state)]) : undefined;
}

function findEarliest(times: (number | undefined)[]): number | undefined {
  const earliest = times.reduce<number>((min, time = Infinity) => Math.min(min, time), Infinity);
  return earliest === Infinity ? undefined : earliest;
}

/** Folds `entry` into the turn's clock, before it is applied to the rest of `state`. */
export function applyToClock(state: State, entry: EntryMetadata): void {
  const { type, at } = entry;
  // A turn that an earlier version began has no clock.
  if (type === 'turn' || type === 'fork' || (!state.clock && (!state.ended || type === 'retry')))
    state.clock = { startedAt: at };
  const { clock } = state;
  if (!clock) return;
  // The time between a deadline and a worker's return from an outage does not count against a retry.
  if (type === 'end') clock.stoppedAt ??= Math.min(at, getTurnDeadline(state) ?? at);
  if (type === 'retry')
    state.clock = { startedAt: clock.startedAt + at - (clock.stoppedAt ?? at), sleepMs: clock.sleepMs };
  if (type === 'waiting' && entry.reason === 'sleep')
    clock.sleepMs = (clock.sleepMs ?? 0) + (entry.deadline ?? at) - at;
}
