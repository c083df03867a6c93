import type { Duration } from '@temporalio/common';
import { parseDurationMs } from '../protocol/duration.js';
import { parseContextFilter } from '../operations/context.js';
import { LongturnError } from '../protocol/errors.js';
import type { OptionNames } from '../protocol/options.js';
import { ERROR_KINDS, STATUSES, type ErrorKind, type Status } from '../protocol/outcome.js';
import { checkName } from '../store/conversation.js';
import { GROUP_ID_LENGTH } from '../store/failures/record.js';
import type { ConversationQuery, Paging } from '../store/listing.js';
import { parseIsoTime } from '../protocol/time.js';

export interface Filter {
  status?: Status | readonly Status[];
  agent?: string;
  errorKind?: ErrorKind;
  /** The `id` of a group from `listFailureGroups`. Matches the conversations that have had such a failure. */
  failureGroup?: string;
  /** Each field must equal the same top-level field of the conversation's context. */
  context?: Record<string, unknown>;
  /** Compared with the time since the last change: milliseconds, or a string such as `'30 days'`. */
  olderThan?: Duration;
  newerThan?: Duration;
}

export interface CallFilter extends Pick<Filter, 'agent' | 'context'> {
  /** A conversation's id. The calls of its sub-agents match too. */
  conversation?: string;
  tool?: string;
}

export interface Page {
  /** Default 100, at most 10,000. */
  limit?: number;
  /** The `cursor` of the last item of the previous page. */
  after?: string;
}

export const FILTER_NAMES: OptionNames<Filter> = {
  status: true,
  agent: true,
  errorKind: true,
  failureGroup: true,
  context: true,
  olderThan: true,
  newerThan: true,
};
export const CALL_FILTER_NAMES: OptionNames<CallFilter> = {
  agent: true,
  context: true,
  conversation: true,
  tool: true,
};
export const PAGE_NAMES: OptionNames<Page> = { limit: true, after: true };

const MAX_PAGE_SIZE = 10_000;

export function checkEnumValue<Value extends string>(label: string, value: Value, allowed: readonly Value[]): Value {
  if (allowed.includes(value)) return value;
  const message = `${JSON.stringify(value)} is not ${label}. Use one of: ${allowed.join(', ')}.`;
  throw new LongturnError('invalid_input', message);
}

function getAgeMs(duration: Duration | undefined): number | undefined {
  if (duration === undefined) return undefined;
  const ageMs = parseDurationMs(duration);
  if (Number.isFinite(ageMs) && ageMs >= 0) return Math.min(ageMs, Number.MAX_SAFE_INTEGER);
  const message = `${JSON.stringify(duration)} is not an age. Give a number and a unit, such as 90m, 12h or 30d.`;
  throw new LongturnError('invalid_input', message);
}

function checkGroupId(id: string): string {
  if (typeof id === 'string' && id.length === GROUP_ID_LENGTH && /^[\da-f]+$/.test(id)) return id;
  const expected = `a group's id of ${GROUP_ID_LENGTH} hexadecimal digits, as \`longturn failures\` lists`;
  throw new LongturnError(
    'invalid_input',
    `\`failureGroup\` must be ${expected}; got ${JSON.stringify(id)?.slice(0, 60)}.`,
  );
}

export function toQuery(filter: Filter): ConversationQuery {
  const { status, agent, errorKind, failureGroup, context, olderThan, newerThan } = filter;
  if (agent !== undefined) checkName("An agent's name", agent);
  return {
    agent,
    statuses: [status ?? []].flat().map((value) => checkEnumValue('a status', value, STATUSES)),
    errorKind: errorKind === undefined ? undefined : checkEnumValue('a kind of error', errorKind, ERROR_KINDS),
    failureGroup: failureGroup === undefined ? undefined : checkGroupId(failureGroup),
    context: parseContextFilter(context),
    minAgeMs: getAgeMs(olderThan),
    maxAgeMs: getAgeMs(newerThan),
  };
}

export function toCallQuery({ agent, context, conversation }: CallFilter): ConversationQuery {
  if (conversation !== undefined) checkName("A conversation's id", conversation);
  return { ...toQuery({ agent, context }), root: conversation };
}

/** Converts an age before `now`, an ISO 8601 date or time, a `Date` or a timestamp to a timestamp. */
export function parseTime(name: string, value: string | number | Date | undefined, now: number): number | undefined {
  if (value === undefined) return undefined;
  let time = typeof value === 'number' || value instanceof Date ? Number(value) : NaN;
  if (typeof value === 'string') {
    const ageMs = parseDurationMs(value as Duration);
    time = ageMs >= 0 ? now - ageMs : parseIsoTime(value);
  }
  if (Number.isFinite(time)) return Math.min(Math.max(0, Math.ceil(time)), Number.MAX_SAFE_INTEGER);
  const message = `\`${name}\` must be an age such as 30d, or a date such as 2026-01-31; got ${JSON.stringify(value)}.`;
  throw new LongturnError('invalid_input', message);
}

export function toPaging({ limit = 100, after }: Page): Paging {
  if (Number.isInteger(limit) && limit >= 1 && limit <= MAX_PAGE_SIZE) return { limit, after };
  throw new LongturnError('invalid_input', `\`limit\` must be an integer from 1 to ${MAX_PAGE_SIZE}; got ${limit}.`);
}
