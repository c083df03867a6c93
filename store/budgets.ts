// Lock budgets after conversations, and in the order of their `payer`.
import { getPeriodStart, type ResolvedBudget } from '../protocol/budgets.js';
import { getBudgetUsd, type Usage } from '../protocol/usage.js';
import type { Reader } from './reader.js';
import type { Tables } from './schema.js';

export type BudgetRecord = Tables['longturn_budgets'];

/** Locks the budget's row, which it creates if needed. The record is for the period that contains `now`. */
export async function lockBudget(tx: Reader, { payer, period }: ResolvedBudget) {
  const { now, ...record } = await tx.db
    .insertInto('longturn_budgets')
    .values({ payer } as BudgetRecord)
    // A no-op update locks the row in both dialects.
    .onConflict((conflict) => conflict.column('payer').doUpdateSet({ payer }))
    .returningAll()
    .returning(tx.getTimeSql().as('now'))
    .executeTakeFirstOrThrow();
  const period_start = getPeriodStart(period, now);
  if (record.period_start < period_start) Object.assign(record, { period_start, spent: 0, warned_usd: 0 });
  return { record, now };
}

export async function saveBudget({ db }: Reader, { payer, ...fields }: BudgetRecord): Promise<void> {
  await db.updateTable('longturn_budgets').set(fields).where('payer', '=', payer).execute();
}

/** Adds the cost of one response to each of `budgets`. Call it in the transaction that records the response. */
export async function chargeBudgets(tx: Reader, budgets: ResolvedBudget[] | undefined, usage: Usage): Promise<void> {
  for (const budget of budgets ?? []) {
    const { record } = await lockBudget(tx, budget);
    const usd = getBudgetUsd(usage);
    // Round to 1e-9 USD, so that floating-point error does not accumulate.
    const spent = Math.round((record.spent + usd) * 1e9) / 1e9;
    await saveBudget(tx, { ...record, spent, max_request_usd: Math.max(record.max_request_usd, usd) });
  }
}
