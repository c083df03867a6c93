// An agent's `budgets`: which of them a conversation spends, and their totals.
import { resolveBudgets } from '../../agent/budgets.js';
import { getPeriodStart, type BudgetStatus, type ResolvedBudget } from '../../protocol/budgets.js';
import { getErrorMessage } from '../../protocol/errors.js';
import { lockBudget, type BudgetRecord } from '../../store/budgets.js';
import { readTurnContext } from '../../store/context.js';
import type { ConversationRecord } from '../../store/conversation.js';
import { sumReservations, type Reservation } from '../../store/reservations.js';
import type { Change, Transaction } from '../../store/transaction.js';
import { listAgentTree } from '../batch/eligibility.js';
import type { Runtime } from '../runtime.js';
import { runContextFunctions } from '../tool/check-timeout.js';

const WARNING_THRESHOLD = 0.8;
/** Above this many reservations, their rows are summed once in `RECOUNT_INTERVAL_MS` and not for each request. */
const MAX_RECOUNTED_RESERVATIONS = 200;
const RECOUNT_INTERVAL_MS = 1000;

/** Whether the conversation's agent, or an agent that may be its ancestor's, has budgets. */
export function mayHaveBudgets({ agents }: Runtime, { agent, options }: ConversationRecord): boolean {
  if (options.budgets || agents.get(agent)?.budgets.length) return true;
  const owners = options.parent ? [...agents.values()].filter(({ budgets }) => budgets.length > 0) : [];
  return owners.flatMap(listAgentTree).some(({ name }) => name === agent);
}

/** Evaluates the budgets of the conversation's agent and of its ancestors' agents. Returns the problem if one fails. */
export async function evaluateBudgets(
  runtime: Runtime,
  conversation: ConversationRecord,
): Promise<ResolvedBudget[] | { problem: string }> {
  const { agents, journal, redact } = runtime;
  if (!mayHaveBudgets(runtime, conversation)) return [];
  const owners = [conversation];
  for (const { options } of owners) {
    const parent = options.parent && (await journal.findConversation(options.parent.id));
    if (parent && parent.uuid === options.parent!.uuid) owners.push(parent);
  }
  // A sub-agent serves the top-level turn, whose retry may have put a raised amount into effect.
  const context = await readTurnContext(journal, owners.at(-1)!);
  const resolveOwnBudgets = async ({ agent: name, options }: ConversationRecord) => {
    const agent = agents.get(name);
    // A worker that lacks an ancestor's agent uses that ancestor's last evaluation.
    return agent ? resolveBudgets(agent, context) : (options.budgets ?? []);
  };
  let budgets: ResolvedBudget[];
  try {
    budgets = (await runContextFunctions('`budgets`', Promise.all(owners.map(resolveOwnBudgets)))).flat();
  } catch (error) {
    return { problem: redact(getErrorMessage(error)) };
  }
  // Of equal payers, the lowest amount applies.
  budgets.sort((a, b) => (a.payer === b.payer ? a.usd - b.usd : a.payer < b.payer ? -1 : 1));
  return budgets.filter(({ payer }, index) => payer !== budgets[index - 1]?.payer);
}

/** Locks the budget, subtracts the `released` reservation from it, and records its warning in `change` if that is due. */
export async function openBudget(
  tx: Transaction,
  change: Change,
  budget: ResolvedBudget,
  released: Reservation | undefined,
): Promise<{ record: BudgetRecord; status: BudgetStatus }> {
  const { payer, ...settings } = budget;
  const { record, now } = await lockBudget(tx, budget);
  if (record.reservation_count <= MAX_RECOUNTED_RESERVATIONS || now - record.counted_at >= RECOUNT_INTERVAL_MS) {
    const { usd, count } = await sumReservations(tx, payer);
    Object.assign(record, { reserved: usd, reservation_count: count, counted_at: now });
  } else if (released?.granted) {
    record.reserved -= released.usd;
    record.reservation_count--;
  }
  const status = { ...settings, spentUsd: record.spent, resetsAt: getPeriodStart(budget.period, now, 1) };
  // A raised amount has a warning of its own.
  if (record.spent >= WARNING_THRESHOLD * budget.usd && budget.usd > record.warned_usd) {
    record.warned_usd = budget.usd;
    change.add({ type: 'budget', content: status });
  }
  return { record, status };
}
