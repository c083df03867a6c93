import { createHash } from 'node:crypto';
import { BUDGET_PERIODS, type ResolvedBudget } from '../protocol/budgets.js';
import { checkOptions } from '../protocol/options.js';
import { callWithContext } from './contextual-definition.js';
import { toDefinitionError } from './schema.js';
import type { Agent, Budget, Context } from './types.js';

const isAmount = (usd: unknown): usd is number => typeof usd === 'number' && usd >= 0;
const describeValue = (value: unknown) =>
  value == null || typeof value === 'number' ? String(value) : value === '' ? "''" : `type ${typeof value}`;

export function checkBudgets<C>(agentName: string, budgets: readonly Budget<C>[] = []): readonly Budget<unknown>[] {
  if (!Array.isArray(budgets)) throw toDefinitionError(`Agent "${agentName}" needs \`budgets\` as an array.`);
  return budgets.map((budget: Budget<C>, index) => {
    const owner = `\`budgets[${index}]\` of agent "${agentName}"`;
    checkOptions(owner, budget, { usd: true, contextKey: true, period: true, name: true }, 'invalid_definition');
    const { usd, contextKey, period, name = agentName } = { ...budget };
    if (typeof usd !== 'function' && !isAmount(usd))
      throw toDefinitionError(
        `${owner} needs \`usd\`: a number >= 0 or a function of { context }; got ${describeValue(usd)}.`,
      );
    if (typeof contextKey !== 'string' || !contextKey)
      throw toDefinitionError(`${owner} needs \`contextKey\`: the name of a context field, such as 'tenant'.`);
    if (!BUDGET_PERIODS.includes(period))
      throw toDefinitionError(`${owner} needs \`period\`: 'day' or 'month'; got ${JSON.stringify(period)}.`);
    if (typeof name !== 'string' || !name) throw toDefinitionError(`${owner} needs \`name\` to be a non-empty string.`);
    return { usd, contextKey, period, name };
  });
}

/** Evaluates the agent's own budgets. Throws if one has no valid key or amount, so that none is skipped. */
export function resolveBudgets(agent: Agent, rawContext: Context): Promise<ResolvedBudget[]> {
  return Promise.all(
    agent.budgets.map(async ({ usd: getUsd, contextKey, period, name }, index) => {
      const owner = `\`budgets[${index}]\` of agent "${agent.name}"`;
      const evaluate = async ({ context }: { context: unknown }) => ({
        // The schema may normalize the field, or strip it.
        key: (context as Context | undefined)?.[contextKey] ?? rawContext[contextKey],
        usd: typeof getUsd === 'function' ? await getUsd({ context }) : getUsd,
      });
      const { key, usd } = await callWithContext(owner, agent, evaluate, rawContext);
      if (typeof key === 'string' ? key === '' : !Number.isFinite(key))
        throw new Error(
          `${owner} needs \`context.${contextKey}\`: a non-empty string or a number; got ${describeValue(key)}.`,
        );
      if (!isAmount(usd))
        throw new Error(`The \`usd\` of ${owner} must return a number >= 0; got ${describeValue(usd)}.`);
      const digest = createHash('sha256').update(JSON.stringify([name, contextKey, String(key), period]));
      // JSON cannot store Infinity.
      return { payer: digest.digest('base64url'), contextKey, period, usd: Math.min(usd, Number.MAX_SAFE_INTEGER) };
    }),
  );
}
