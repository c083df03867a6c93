// The sentences that the terminal, the HTML report and JUnit share.
import { CASE_STATUSES, type CaseResult, type EvaluationReport, type Interval, type ScoreSummary } from '../types.js';

const VERDICTS = {
  regressed: 'a regression',
  improved: 'an improvement',
  inconclusive: 'within noise',
};

export const formatScore = (score: number) => score.toFixed(2);
export const formatUsd = (usd: number) => `$${usd.toFixed(usd >= 1 ? 2 : 4)}`;

export function formatInterval(interval: Interval | null): string {
  return interval ? ` (95% CI ${interval.map(formatScore).join(' to ')})` : '';
}

export function describeCounts({ cases, counts, repeats, cost }: EvaluationReport): string {
  const statuses = CASE_STATUSES.map((status) => `${counts[status]} ${status}`).join(', ');
  const runs = repeats > 1 ? `, ${repeats} runs each` : '';
  return `${cases.length} ${cases.length === 1 ? 'case' : 'cases'}${runs}: ${statuses}. Cost: ${formatUsd(cost)}.`;
}

export function describeScore(summary: ScoreSummary): string {
  const { mean, interval, recordedMean, change, changeInterval, verdict, isModelLabelled } = summary;
  const score = `Score${isModelLabelled ? ' (model-labelled)' : ''}: ${formatScore(mean)}${formatInterval(interval)}`;
  if (recordedMean === null || change === null) return `${score}.`;
  const conclusion = changeInterval ? VERDICTS[verdict] : 'too few runs to tell from noise';
  const difference = `${change > 0 ? '+' : ''}${formatScore(change)}${formatInterval(changeInterval)}`;
  return `${score}; recorded ${formatScore(recordedMean)}. Change: ${difference}, ${conclusion}.`;
}

/** Why the case has its status. Empty if it is unchanged. */
export function describeCase({ error, firstDifference }: Pick<CaseResult, 'error' | 'firstDifference'>): string {
  return error ?? (firstDifference ? `At step ${firstDifference.step}, ${firstDifference.what}.` : '');
}

/** Such as "2 unchanged, 1 diverged". Empty if all repeats have one status. */
export function describeRepeats({ runs }: CaseResult): string {
  const counts = CASE_STATUSES.flatMap((status) => {
    const count = runs.filter((run) => run.status === status).length;
    return count > 0 ? `${count} ${status}` : [];
  });
  return counts.length > 1 ? counts.join(', ') : '';
}
