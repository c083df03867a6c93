/** The longest sleep, and the longest delay of a scheduled message. */
export const MAX_DELAY = { ms: 3653 * 24 * 3_600_000, text: '10 years' };
/** The last time that a `Date` can hold. */
const MAX_TIMESTAMP = 8.64e15;

/** A time with no offset is in UTC. Returns NaN for a date that does not exist, which `Date.parse` would roll over. */
export function parseIsoTime(text: string): number {
  const [, date, time = 'T00:00', offset = 'Z'] =
    /^(\d{4}-\d\d-\d\d)(?:(T[\d:.]+)(Z|[+-]\d\d:\d\d)?)?$/.exec(text) ?? [];
  return date && new Date(date).toJSON()?.startsWith(date) ? Date.parse(`${date}${time}${offset}`) : NaN;
}

/** Like `parseIsoTime`, but returns NaN for a time with no offset, whose author may have meant local time. */
export function parseIsoTimeWithOffset(text: string): number {
  return /T.*[Z+-]/.test(text.slice(0, 40)) ? parseIsoTime(text) : NaN;
}

export function formatIsoTime(timestamp: number): string {
  return new Date(Math.min(timestamp, MAX_TIMESTAMP)).toISOString().replace(/\.\d+/, '');
}

/** Formats a duration in its largest unit of which it has at least two, such as `90 seconds` or `7.5 hours`. */
export function formatDurationMs(ms: number): string {
  const units = [
    ['day', 86_400_000],
    ['hour', 3_600_000],
    ['minute', 60_000],
  ] as const;
  const [unit, unitMs] = units.find(([, size]) => ms >= 2 * size || ms === size) ?? ['second', 1000];
  const count = Number((ms / unitMs).toFixed(ms < 1000 ? 3 : 1));
  return `${count} ${unit}${count === 1 ? '' : 's'}`;
}
