import { toSafeJson, truncateLine } from './text.js';

const LEADING_CONTEXT_CHARS = 80;

/** A line for each value. Long values are printed from shortly before the first index at which they differ. */
export function formatDifference(values: { expected: unknown; actual: unknown }, maxLength: number): string[] {
  const [expected, actual] = [toSafeJson(values.expected), toSafeJson(values.actual)];
  let diffIndex = 0;
  while (diffIndex < expected.length && expected[diffIndex] === actual[diffIndex]) diffIndex++;
  const offset = diffIndex > maxLength / 2 ? diffIndex - LEADING_CONTEXT_CHARS : 0;
  const formatExcerpt = (text: string) => (offset > 0 ? '…' : '') + truncateLine(text.slice(offset), maxLength);
  return [`  expected: ${formatExcerpt(expected)}`, `  actual:   ${formatExcerpt(actual)}`];
}
