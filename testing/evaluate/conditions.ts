import type { EvaluationReport } from './types.js';

/** What can fail an evaluation in CI. */
export const FAILURE_CONDITIONS = ['changed', 'diverged', 'failed', 'regressed'] as const;
export type FailureCondition = (typeof FAILURE_CONDITIONS)[number];
export const DEFAULT_FAIL_ON: readonly FailureCondition[] = ['diverged', 'failed', 'regressed'];

/** The conditions of `failOn` that `report` meets. */
export function listFailureConditions(
  { counts, score }: EvaluationReport,
  failOn = DEFAULT_FAIL_ON,
): FailureCondition[] {
  return failOn.filter((condition) =>
    condition === 'regressed' ? score?.verdict === condition : counts[condition] > 0,
  );
}
