// A request spends the dollar and token limits of its conversation's ancestors, and its agents' `budgets`. It reserves
// its maximum cost from each before it is sent, so that parallel requests exceed a limit by no more than a single
// conversation can: one request.
import { isDeepStrictEqual } from 'node:util';
import { getLimits } from '../../agent/limits.js';
import { chargeParent, findSubAgentCall, lockWithAncestors } from '../../operations/sub-agents.js';
import { describeBudget, type BudgetStatus } from '../../protocol/budgets.js';
import { appendLimitNotice, listNearLimits } from '../../protocol/journal/limit-notice.js';
import { getBudgetCounters, getUndecided, type Call } from '../../protocol/journal/state.js';
import { endPendingTurn } from '../../protocol/journal/turns.js';
import { findReachedLimit, type LimitCounter, type Limits } from '../../protocol/limits.js';
import type { Request } from '../../protocol/messages/request.js';
import { estimateMaxUsage, getBudgetUsd, hasUnboundedInput, getTotalTokens, type Usage } from '../../protocol/usage.js';
import type { StepResult } from '../../protocol/workflow-contract.js';
import { saveBudget, type BudgetRecord } from '../../store/budgets.js';
import type { ConversationRecord } from '../../store/conversation.js';
import {
  deleteReservations,
  insertReservations,
  listWaiters,
  sumReservations,
  type Reservation,
} from '../../store/reservations.js';
import type { Change, Transaction } from '../../store/transaction.js';
import { commitAndWake, wakeConversation } from '../../temporal/wake.js';
import type { Runtime } from '../runtime.js';
import { collectSubAgentResult } from '../tool/sub-agent.js';
import { handleFailure } from './failure.js';
import { evaluateBudgets, mayHaveBudgets, openBudget } from './tenant-budgets.js';

/** The number of waiting conversations woken per release. Each wakes as many again, which avoids a thundering herd. */
const WAKE_COUNT = 2;

/** The retry interval of a conversation that waits for a reservation, in case its wake was lost. */
const RESERVATION_RETRY_MS = 30_000;
const BATCH_RESERVATION_RETRY_MS = 300_000;
/** The part of a tenant's remaining budget that batches may reserve, since they can hold it for a day. */
const BATCH_SHARE = 0.5;
const MAX_CONTEXT_TOKENS = 1_000_000;

type Cost = Pick<Reservation, 'usd' | 'tokens'>;

/** What is left of an ancestor's limits, whose uuid is `payer`, or of a tenant's budget. */
interface Budget {
  payer: string;
  isExhausted: boolean;
  /** What remains of each of its limits that is near, for the sub-agent's model. */
  nearLimits?: string[];
  unspent: Cost;
  reserved: Cost & { count: number };
  /** The most that a call to the same tool in this step, or a request of the tenant, has cost so far. */
  observedCost?: Cost;
  /** Set for an ancestor. */
  counters?: LimitCounter[];
  /** Set for a tenant. */
  tenant?: { record: BudgetRecord; status: BudgetStatus };
}

export function usesReservations(runtime: Runtime, conversation: ConversationRecord): boolean {
  return conversation.options.parent !== undefined || mayHaveBudgets(runtime, conversation);
}

/** Releases the conversation's reservation. For a sub-agent, also charges its ancestors and reports its result. */
export async function releaseReservation(runtime: Runtime, conversation: ConversationRecord): Promise<void> {
  if (usesReservations(runtime, conversation)) await withBudgets(runtime, conversation, undefined, async () => {});
}

/** Reserves the maximum cost of `request`. Returns undefined if it may be sent, or else the result for the workflow. */
export async function reserveRequest(
  runtime: Runtime,
  conversation: ConversationRecord,
  request: Request,
): Promise<Partial<StepResult> | undefined> {
  const { uuid, agent, options, state, updatedAt } = conversation;
  const tenantBudgets = await evaluateBudgets(runtime, conversation);
  if ('problem' in tenantBudgets) {
    const error = { kind: 'invalid_request', message: tenantBudgets.problem } as const;
    await handleFailure(runtime, conversation, { error, isTransient: false });
    return {};
  }
  // The response is charged to the budgets of this record.
  options.budgets = tenantBudgets.length > 0 ? tenantBudgets : undefined;
  const json = JSON.stringify(request);
  const isBatch = options.batch === true && !request.compaction;
  const pricing = { isBatch, prices: runtime.agents.get(agent)?.prices, modelAlias: state.modelAlias };
  const estimateCost = (bytes: number) => toCost(estimateMaxUsage(request, { bytes, ...pricing }));
  const knownCost = estimateCost(Buffer.byteLength(json));
  return withBudgets(runtime, conversation, { budgets: options.budgets }, async (tx, change, budgets) => {
    if (change?.state.revision !== state.revision || change.state.contextSeq !== state.contextSeq) return {};
    const { counters, tenant } = budgets.find(({ isExhausted }) => isExhausted) ?? {};
    if (counters && !state.ended) return { revision: state.revision, counters };
    if (tenant) return (stopAtBudget(change, tenant.status), {});
    const nearLimits = budgets.flatMap((budget) => budget.nearLimits ?? []);
    // The notice changes the request, so the next activity builds it again. A repair must not change its request.
    if (nearLimits.length > 0 && !state.ended && !getUndecided(state) && appendLimitNotice(change, nearLimits))
      return {};
    // Bound server-side input by the largest context window, until a comparable request has a measured cost.
    const { observedCost = estimateCost(MAX_CONTEXT_TOKENS) } = budgets[0] ?? {};
    const cost = hasUnboundedInput(request, json) ? getMaxCost([knownCost, observedCost]) : knownCost;
    const reservation = { conversation: uuid, ...cost, is_batch: isBatch ? 1 : 0, queued_at: updatedAt } as const;
    // A request waits only in the queues of the payers that block it, so each wake is for one that can then grant it.
    const blockingBudgets = budgets.filter((budget) => !isWithinBudget(budget, reservation));
    const granted = blockingBudgets.length === 0 ? 1 : 0;
    await insertReservations(
      tx,
      (granted ? budgets : blockingBudgets).map(({ payer }) => ({ ...reservation, payer, granted })),
    );
    if (granted) return void budgets.forEach((budget) => addReservation(budget, cost));
    const parkedMs = isBatch ? BATCH_RESERVATION_RETRY_MS : RESERVATION_RETRY_MS;
    return { parked: 'other requests, which may use up a limit or a budget', parkedMs };
  });
}

function stopAtBudget(change: Change, budget: BudgetStatus): void {
  const message = `${describeBudget(budget)} To go on, retry then, or after raising the budget.`;
  const error = { kind: 'limit', message, step: change.state.step + 1, budget } as const;
  endPendingTurn(change, { status: 'stopped', stopReason: 'budget' }, error);
}

/**
 * Runs `callback` with the conversation, its ancestors and its budgets locked, and its last reservation released. Then
 * wakes eligible waiting conversations. `update` replaces the conversation's budgets first.
 */
async function withBudgets<Result>(
  runtime: Runtime,
  conversation: ConversationRecord,
  update: Pick<ConversationRecord['options'], 'budgets'> | undefined,
  callback: (tx: Transaction, change: Change | undefined, budgets: Budget[]) => Promise<Result>,
): Promise<Result> {
  const { journal, temporal } = runtime;
  const { result, waiterIds } = await commitAndWake(journal, temporal, async (tx) => {
    const lockedChain = await lockWithAncestors(tx, conversation);
    const released = await deleteReservations(tx, conversation.uuid);
    const budgets: Budget[] = [];
    for (const [index, parent] of lockedChain.slice(1).entries()) {
      const child = lockedChain[index]!.conversation;
      const call = findSubAgentCall(parent, child);
      if (!call) break;
      if (index > 0) chargeParent(parent, call, child);
      else if (await collectSubAgentResult(runtime, tx, parent, call, child)) parent.requestWake();
      budgets.push(await readBudget(runtime, tx, parent, call));
    }
    const [change] = lockedChain;
    if (change && update && !isDeepStrictEqual(update.budgets, change.conversation.options.budgets))
      await tx.updateOptions(change.conversation, update);
    for (const budget of change?.conversation.options.budgets ?? []) {
      const reservation = released.find(({ payer }) => payer === budget.payer);
      budgets.push(toTenantBudget(await openBudget(tx, change!, budget, reservation)));
    }
    const result = await callback(tx, change, budgets);
    for (const { tenant, reserved } of budgets)
      if (tenant) await saveBudget(tx, { ...tenant.record, reserved: reserved.usd, reservation_count: reserved.count });
    return { result, waiterIds: await selectWaiters(tx, budgets) };
  });
  // A wake that is lost only delays the conversation until its own timer.
  await Promise.allSettled(
    waiterIds.map(async (id) => wakeConversation(temporal(), journal, await journal.getConversation(id))),
  );
  return result;
}

async function readBudget(
  { agents }: Runtime,
  tx: Transaction,
  { conversation, state, now }: Change,
  call: Call,
): Promise<Budget> {
  // A queued message joins the turn only after the sub-agents have ended, but its limits must already hold for them.
  const limits: Limits = Object.assign(
    getLimits(agents.get(conversation.agent), state),
    ...state.queue.map((message) => message.limits),
  );
  const charges = [...state.calls, ...state.background].flatMap(({ tool, charged }) =>
    tool === call.tool && charged ? toCost(charged) : [],
  );
  const counters = getBudgetCounters(limits, state);
  return {
    payer: conversation.uuid,
    counters,
    isExhausted: findReachedLimit(counters) !== undefined,
    nearLimits: listNearLimits(limits, state, now, true),
    unspent: { usd: limits.usd - state.spent.usd, tokens: limits.tokens - getTotalTokens(state.spent.usage) },
    reserved: await sumReservations(tx, conversation.uuid),
    observedCost: charges.length > 0 ? getMaxCost(charges) : undefined,
  };
}

function toTenantBudget(tenant: NonNullable<Budget['tenant']>): Budget {
  const { record, status } = tenant;
  return {
    payer: record.payer,
    tenant,
    isExhausted: record.spent >= status.usd,
    unspent: { usd: status.usd - record.spent, tokens: Infinity },
    reserved: { usd: record.reserved, tokens: 0, count: record.reservation_count },
    observedCost: record.max_request_usd > 0 ? { usd: record.max_request_usd, tokens: 0 } : undefined,
  };
}

function toCost(usage: Usage): Cost {
  return { usd: getBudgetUsd(usage), tokens: getTotalTokens(usage) };
}

function getMaxCost(costs: Cost[]): Cost {
  return { usd: Math.max(...costs.map(({ usd }) => usd)), tokens: Math.max(...costs.map(({ tokens }) => tokens)) };
}

function addReservation({ reserved }: Budget, { usd, tokens }: Cost): void {
  reserved.usd += usd;
  reserved.tokens += tokens;
  reserved.count++;
}

/** With no other reservation a request is always granted; otherwise a limit below its maximum cost would block it. */
function isWithinBudget({ unspent, reserved, tenant }: Budget, request: Cost & Pick<Reservation, 'is_batch'>): boolean {
  const availableUsd = unspent.usd * (tenant && request.is_batch ? BATCH_SHARE : 1);
  return (
    reserved.count === 0 ||
    (reserved.usd + request.usd <= availableUsd && reserved.tokens + request.tokens <= unspent.tokens)
  );
}

/** The ids of the next waiting conversations that can now be granted, or stopped at a limit. */
async function selectWaiters(tx: Transaction, budgets: Budget[]): Promise<string[]> {
  const ids = new Set<string>();
  for (const budget of budgets) {
    for (const waiter of await listWaiters(tx, budget.payer, WAKE_COUNT))
      if (budget.isExhausted || isWithinBudget(budget, waiter)) ids.add(waiter.id);
  }
  return [...ids];
}
