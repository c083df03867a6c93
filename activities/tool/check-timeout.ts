import { getToolTimeoutMs } from '../../agent/limits.js';
import type { Tool } from '../../agent/types.js';
import { setUnblockedTimeout } from '../event-loop.js';

const MAX_CHECK_TIMEOUT_MS = 30_000;

/** Applies a timeout to user code such as a schema or an approval rule, which could otherwise block the call forever. */
export function runWithTimeout<Result>(
  tool: Tool | undefined,
  check: Promise<Result>,
  onTimeout?: () => void,
): Promise<Result> {
  return new Promise((resolve, reject) => {
    const handleTimeout = () => {
      onTimeout?.();
      reject(new Error('The check did not answer in time.'));
    };
    const cancelTimeout = setUnblockedTimeout(handleTimeout, Math.min(getToolTimeoutMs(tool), MAX_CHECK_TIMEOUT_MS));
    void check.then(resolve, reject).finally(cancelTimeout);
  });
}

/** Applies the same timeout to functions of the context. `name` starts the error message. */
export function runContextFunctions<Result>(name: string, evaluation: Promise<Result>): Promise<Result> {
  let isTimedOut = false;
  return runWithTimeout(undefined, evaluation, () => (isTimedOut = true)).catch((error: unknown) => {
    throw isTimedOut ? new Error(`${name} timed out after ${MAX_CHECK_TIMEOUT_MS} ms.`) : error;
  });
}
