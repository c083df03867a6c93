export const BUDGET_PERIODS = ['day', 'month'] as const;
export type BudgetPeriod = (typeof BUDGET_PERIODS)[number];

/** A budget of an agent, evaluated for one conversation. The field names are stored. */
export interface ResolvedBudget {
  /** A digest of the budget's name, period and context field. Conversations with equal digests share the budget. */
  payer: string;
  contextKey: string;
  period: BudgetPeriod;
  usd: number;
}

/** How much of a budget is spent in its current period. */
export interface BudgetStatus extends Omit<ResolvedBudget, 'payer'> {
  spentUsd: number;
  /** The start of the next period, in milliseconds since 1970. */
  resetsAt: number;
}

/** The start of the UTC day or month that is `offset` periods after the one that contains `time`. */
export function getPeriodStart(period: BudgetPeriod, time: number, offset = 0): number {
  const date = new Date(time);
  const [year, month] = [date.getUTCFullYear(), date.getUTCMonth()];
  return period === 'day' ? Date.UTC(year, month, date.getUTCDate() + offset) : Date.UTC(year, month + offset);
}

export function describeBudget({ contextKey, period, usd, spentUsd, resetsAt }: BudgetStatus): string {
  const budget = `The ${period === 'day' ? 'daily' : 'monthly'} budget of $${usd} for this \`${contextKey}\``;
  const state = spentUsd >= usd ? 'is used up' : `is ${Math.floor((100 * spentUsd) / usd)}% used`;
  return `${budget} ${state}: $${Number(spentUsd.toFixed(4))} is spent. It resets at ${new Date(resetsAt).toISOString()}.`;
}
