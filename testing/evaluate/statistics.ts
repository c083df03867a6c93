import type { CaseResult, Interval, ScoreSummary } from './types.js';

const Z_95 = 1.96;
/** Student's t for a two-sided 95% interval, by degrees of freedom from 1. */
const T_95 = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228];

/** Beyond the table, a series expansion is within 0.2%. */
function getCriticalValue(degrees: number): number {
  return T_95[degrees - 1] ?? Z_95 + 2.372 / degrees + 2.823 / degrees ** 2;
}

export function getMean(values: number[]): number | null {
  return values.length > 0 ? roundScore(values.reduce((sum, value) => sum + value, 0) / values.length) : null;
}

/** Removes floating-point error, which would otherwise make equal scores differ. */
const roundScore = (value: number) => Number(value.toPrecision(12));

/** Student's t interval for the mean. `extraVariance` is in units of one value's variance. */
function getTInterval(values: number[], extraVariance = 0): Interval | null {
  if (values.length < 2) return null;
  const mean = getMean(values)!;
  const variance = values.reduce((sum, value) => sum + (value - mean) ** 2, 0) / (values.length - 1);
  const margin = getCriticalValue(values.length - 1) * Math.sqrt(variance * (1 / values.length + extraVariance));
  return [roundScore(mean - margin), roundScore(mean + margin)];
}

/** For scores that are all 0 or 1 it is Wilson's interval, which has a width even if they are all equal. */
export function getMeanInterval(values: number[]): Interval | null {
  const count = values.length;
  if (count < 2) return null;
  if (values.some((value) => value !== 0 && value !== 1)) {
    const interval = getTInterval(values)!;
    const isUnitRange = values.every((value) => value >= 0 && value <= 1);
    return isUnitRange ? [Math.max(0, interval[0]), Math.min(1, interval[1])] : interval;
  }
  const mean = getMean(values)!;
  const weight = Z_95 ** 2 / count;
  const margin = Z_95 * Math.sqrt((mean * (1 - mean) + weight / 4) / count);
  const getBound = (sign: number) => Number(((mean + weight / 2 + sign * margin) / (1 + weight)).toFixed(12));
  return [Math.max(0, getBound(-1)), getBound(1)];
}

/** The repeats of a case are correlated, so each case is one sample, unless there is only one case. */
export function summarizeScores(cases: CaseResult[]): ScoreSummary | null {
  const scoredCases = cases.filter(({ score }) => score !== null);
  if (scoredCases.length === 0) return null;
  const getSamples = ({ score, runs }: CaseResult, caseCount: number) =>
    caseCount > 1 ? [score!] : runs.flatMap((run) => run.score ?? []);
  const samples = scoredCases.flatMap((result) => getSamples(result, scoredCases.length));
  const pairedCases = scoredCases.filter(({ recordedScore }) => recordedScore !== null);
  const changes = pairedCases.flatMap((result) =>
    getSamples(result, pairedCases.length).map((score) => score - result.recordedScore!),
  );
  // The repeats of a single case share one recorded score, which is as noisy as each of theirs.
  const changeInterval = getTInterval(changes, pairedCases.length === 1 ? 1 : 0);
  const [low, high] = changeInterval ?? [0, 0];
  return {
    mean: getMean(samples)!,
    interval: getMeanInterval(samples),
    recordedMean: getMean(pairedCases.map(({ recordedScore }) => recordedScore!)),
    change: getMean(changes),
    changeInterval,
    verdict: high < 0 ? 'regressed' : low > 0 ? 'improved' : 'inconclusive',
    isModelLabelled: cases.some(({ runs }) =>
      runs.some(({ scores }) => Object.values(scores).some(({ labelledBy }) => labelledBy !== undefined)),
    ),
  };
}
