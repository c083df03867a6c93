import type { Duration } from '@temporalio/common';
// Temporal's duration parser, which its package index does not export. This is the only import of that private path.
import { msOptionalToNumber, msToNumber } from '@temporalio/common/lib/time';

export { msOptionalToNumber, msToNumber };

/** Returns NaN if `duration` is not valid. */
export function parseDurationMs(duration: Duration): number {
  try {
    // Reject a string with no unit: as milliseconds, `prune --older-than 30` would delete everything.
    return typeof duration === 'string' && !/[a-z]$/i.test(duration) ? NaN : msToNumber(duration);
  } catch {
    return NaN;
  }
}
