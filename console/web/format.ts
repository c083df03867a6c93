import { compareNumber, parse } from 'lossless-json';

const compactFormat = new Intl.NumberFormat('en-US', { notation: 'compact', maximumFractionDigits: 1 });
const relativeTimeFormat = new Intl.RelativeTimeFormat('en-US', { style: 'narrow' });

export const formatCompact = (count: number) => compactFormat.format(count);
export const formatInteger = (count: number) => Math.round(count).toLocaleString('en-US');
export const formatCount = (count: number, noun: string) => `${formatInteger(count)} ${noun}${count === 1 ? '' : 's'}`;
export const formatDate = (timestamp: number) => new Date(timestamp).toLocaleString();

export function formatUsd(usd: number | null): string {
  if (usd === null) return 'No price';
  const digits = usd > 0 && usd < 0.1 ? 4 : 2;
  return `$${usd.toLocaleString('en-US', { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

export function formatBytes(byteCount: number): string {
  const exponent = Math.min(3, Math.floor(Math.log10(byteCount || 1) / 3));
  return `${(byteCount / 1000 ** exponent).toFixed(exponent && 1)} ${['B', 'kB', 'MB', 'GB'][exponent]}`;
}

export function formatDuration(ms: number): string {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 90_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 5_400_000 ? `${Math.round(ms / 60_000)} min` : `${(ms / 3_600_000).toFixed(1)} h`;
}

export function formatRelativeTime(timestamp: number, now: number): string {
  const minutes = (timestamp - now) / 60_000;
  if (Math.abs(minutes) < 1) return minutes > 0.2 ? 'within a minute' : 'just now';
  if (Math.abs(minutes) < 60) return relativeTimeFormat.format(Math.trunc(minutes), 'minute');
  if (Math.abs(minutes) < 48 * 60) return relativeTimeFormat.format(Math.trunc(minutes / 60), 'hour');
  return relativeTimeFormat.format(Math.trunc(minutes / 1440), 'day');
}

/** Throws unless `json` is a JSON object that parses with no number rounded. */
export function parseJsonObject(fieldName: string, json: string): object {
  let value: unknown;
  try {
    value = JSON.parse(json);
  } catch (error) {
    throw new Error(`${fieldName} is not JSON. ${(error as Error).message}`);
  }
  if (typeof value !== 'object' || value === null || Array.isArray(value))
    throw new Error(`${fieldName} must be a JSON object, in braces.`);
  parse(json, null, {
    parseNumber(literal) {
      if (Number.isFinite(Number(literal)) && compareNumber(literal, String(Number(literal))) === 0) return 0;
      throw new Error(`${fieldName} has the number ${literal}, which would be rounded. Give it as a string.`);
    },
    onDuplicateKey: () => {},
  });
  return value;
}

/** Formats `rate_limit` as "Rate limit". */
export const formatLabel = (name: string) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll('_', ' ');
