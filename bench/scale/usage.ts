import assert from 'node:assert';
import { randomUUID } from 'node:crypto';
import { sql } from 'kysely';
import type { UsageOptions } from 'longturn/client';
import { getSession } from '../../client/session.js';
import { createInitialState } from '../../protocol/journal/state.js';
import { createEmptyUsage, toModelUsage } from '../../protocol/usage.js';
import { computeLabels } from '../../store/conversation.js';
import { timeTask } from './measure.js';
import type { Scenario, ScenarioContext } from './scenario.js';

const PAGE_SIZE = 500;
const REQUESTS_PER_CONVERSATION = 3;
const PERIOD_MS = 30 * 86_400_000;

/** Inserts the rows that usage totals read, spread over 30 days, 5 agents and 1,000 tenants. */
async function seedUsage({ longturn, createId, settings }: ScenarioContext, count: number): Promise<void> {
  const { journal } = getSession(longturn);
  const usage = toModelUsage('claude-opus-5-5', { ...createEmptyUsage(), input_tokens: 1000, usd: 0.004 }, 1);
  const state = JSON.stringify(createInitialState());
  const columns = { task_queue: settings.taskQueue, settings: '{}', status: 'completed', state } as const;
  const startedAt = Date.now() - PERIOD_MS;
  for (let start = 0; start < count; start += PAGE_SIZE) {
    const page = Array.from({ length: PAGE_SIZE }, (_, offset) => start + offset).map((index) => ({
      id: createId(index),
      uuid: randomUUID(),
      agent: `agent-${index % 5}`,
      context: { tenant: `tenant-${index % 1000}`, region: 'south', order: index },
      at: startedAt + Math.floor((index * PERIOD_MS) / count),
    }));
    const conversationRows = page.map(({ at, context, ...fields }) => ({
      ...columns,
      ...fields,
      context: journal.codec.encode(context),
      created_at: at,
      updated_at: at,
    }));
    const labelRows = page.flatMap(({ uuid, at, context }) =>
      computeLabels(context).map((label) => ({ label, conversation: uuid, created_at: at })),
    );
    const usageRows = page.flatMap(({ uuid, at, agent }) =>
      Array.from({ length: REQUESTS_PER_CONVERSATION }, () => ({ ...usage, conversation: uuid, at, agent })),
    );
    await journal.transaction(async ({ db }) => {
      await db.insertInto('longturn_conversations').values(conversationRows).execute();
      await db.insertInto('longturn_labels').values(labelRows).execute();
      await db.insertInto('longturn_usage').values(usageRows).execute();
    });
  }
  // Autovacuum would do this within a minute.
  if (journal.isPostgres) await sql`analyze`.execute(journal.db);
}

export const benchmarkUsage: Scenario = async (ctx, scale) => {
  const count = Math.ceil((100_000 * scale) / PAGE_SIZE) * PAGE_SIZE;
  await timeTask(`seed ${count} conversations`, () => seedUsage(ctx, count), 1);
  const { total } = await ctx.longturn.getUsage({ context: { region: 'south' } });
  assert.equal(total.requests, count * REQUESTS_PER_CONVERSATION);
  const queries: Record<string, UsageOptions> = {
    'by agent': {},
    'by day': { groupBy: 'day' },
    'by a context field': { groupBy: 'context.tenant' },
    'by a context field, last day': { groupBy: 'context.tenant', newerThan: '1d' },
    'of one tenant, last 30 days': { context: { tenant: 'tenant-3' }, newerThan: '30d' },
    'of a value that all have, last day': { context: { region: 'south' }, newerThan: '1d' },
  };
  for (const [label, options] of Object.entries(queries))
    await timeTask(`usage ${label}`, () => ctx.longturn.getUsage(options));
};
