import type { Duration } from '@temporalio/common';
import { parseDurationMs } from './duration.js';
import { LongturnError } from './errors.js';
import { suggestName } from './options.js';

/** Each limit applies to one turn, and is checked before each model call. `duration` also has a timer. */
export interface Limits {
  /** Model calls. */
  steps: number;
  /** Consecutive continuations of a paused reply. */
  pauses: number;
  /** Total tokens, including cached tokens and those of sub-agents. */
  tokens: number;
  /** Cost in US dollars, including sub-agents. */
  usd: number;
  /** Consecutive retries after truncated or invalid output. */
  recoveries: number;
  /** Characters of text in one tool result. The excess is truncated, with a note to the model. */
  resultChars: number;
  /** Wall time, including tools and waits: milliseconds, or a string such as `'8h'`. Default: none. */
  duration?: Duration;
}

export const DEFAULT_LIMITS: Readonly<Limits> = {
  steps: 10_000,
  pauses: 25,
  tokens: 1_000_000_000,
  usd: 250,
  recoveries: 3,
  resultChars: 100_000,
};

export const LIMIT_NAMES = [...Object.keys(DEFAULT_LIMITS), 'duration'] as (keyof Limits)[];

/** Returns the defined entries of `limits`, with `duration` in milliseconds. Throws on an unknown name or a bad value. */
export function checkLimits(limits: Partial<Limits> = {}): Partial<Limits> {
  if (typeof limits !== 'object')
    throw new LongturnError('invalid_input', `\`limits\` must be an object, such as { usd: 5 }; got ${typeof limits}.`);
  const definedLimits = Object.entries(limits).filter(([, value]) => value !== undefined);
  return Object.fromEntries(definedLimits.map(([name, value]) => [name, parseLimit(name, value)]));
}

function parseLimit(name: string, value: Duration): number {
  if (!LIMIT_NAMES.includes(name as keyof Limits)) {
    throw new LongturnError(
      'invalid_input',
      `There is no limit "${name}". ${suggestName(name, LIMIT_NAMES)}Use one of: ${LIMIT_NAMES.join(', ')}.`,
    );
  }
  const isDuration = name === 'duration';
  const max = isDuration && typeof value === 'string' ? parseDurationMs(value) : (value as number);
  if (Number.isFinite(max) && max >= 0) return isDuration ? Math.ceil(max) : max;
  const expected = isDuration ? "a number and a unit, such as '30m' or '8h', or milliseconds" : 'a finite number';
  const actual = typeof value === 'string' ? JSON.stringify(value.slice(0, 40)) : value;
  throw new LongturnError('invalid_input', `limits.${name} must be ${expected} >= 0; got ${actual}.`);
}

/** How much of one limit a turn has used. */
export interface LimitCounter {
  name: 'pauses' | 'steps' | 'tokens' | 'usd';
  used: number;
  max: number;
  hasUnpricedModel?: true;
}

/** The first limit that allows no further request. A pause is counted before it is resumed, so it may equal `max`. */
export function findReachedLimit(counters: LimitCounter[]): LimitCounter | undefined {
  return counters.find(({ name, used, max }) => (name === 'pauses' ? used > max : used >= max));
}
