import { expect, test } from 'vitest';
import { getTurnDeadline } from '../../protocol/journal/deadlines.js';
import { Draft } from '../../protocol/journal/draft.js';
import { failTurn } from '../../protocol/journal/endings.js';
import { listNearLimits } from '../../protocol/journal/limit-notice.js';
import { createInitialState } from '../../protocol/journal/state.js';
import { DEFAULT_LIMITS } from '../../protocol/limits.js';

const HOUR_MS = 3_600_000;
const createDraft = (state, hour) => new Draft(state, hour * HOUR_MS);

/** A turn that began at hour 0 with a limit of 10 hours. */
function createOpenTurn() {
  const draft = createDraft(createInitialState(), 0);
  draft.add({ type: 'turn' });
  draft.add({ type: 'duration', maxMs: 10 * HOUR_MS });
  return draft.state;
}

test.each([
  { endHour: 1, expectedHour: 111 },
  { endHour: 50, expectedHour: 102 },
])('a retry counts the time up to the end or the deadline: %o', ({ endHour, expectedHour }) => {
  const state = createOpenTurn();
  failTurn(createDraft(state, endHour), { kind: 'api', message: 'Failed.', step: 0 });
  expect(getTurnDeadline(state)).toBeUndefined();
  createDraft(state, 100).add({ type: 'retry', limits: { duration: 12 * HOUR_MS } });
  expect(getTurnDeadline(state)).toBe(expectedHour * HOUR_MS);
});

test.each([
  { hour: 7.9, steps: 100, sleepHours: 0, expected: [] },
  { hour: 8, steps: 100, sleepHours: 0, expected: ['2 hours'] },
  { hour: 7, steps: 2, sleepHours: 0, expected: ['3 hours'] },
  { hour: 7, steps: 2, sleepHours: 6, expected: [] },
])('the time limit is near at 80%, or sooner if steps are slow: %o', ({ hour, steps, sleepHours, expected }) => {
  const state = createOpenTurn();
  state.spent.steps = steps;
  createDraft(state, 0).add({ type: 'waiting', reason: 'sleep', call: 'call-1', deadline: sleepHours * HOUR_MS });
  expect(listNearLimits(DEFAULT_LIMITS, state, hour * HOUR_MS)).toEqual(expected);
});
