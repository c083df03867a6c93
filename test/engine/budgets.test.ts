import { agentTool, defineAgent } from 'longturn';
import { replay, reply, startHarness, toolUse } from 'longturn/testing';
import { afterAll, expect, inject, test } from 'vitest';
import { getPeriodStart } from '../../protocol/budgets.js';
import { openJournal } from '../../store/journal.js';
import { getPrompt } from '../client/support.js';
import { createId, createLatch, MODEL, waitUntil } from '../support/harness.js';
import { createDatabase } from '../support/postgres.js';

// Only output is priced, and each reply has `max_tokens` of it: a direct request costs and reserves $1.
const spec = { model: MODEL, max_tokens: 1000, prices: { [MODEL]: { input: 0, output: 1000 } } };
const usage = { output_tokens: 1000 };
const budgets = [{ usd: ({ context }) => context.usd, contextKey: 'tenant', period: 'month' }];
const clerk = defineAgent({ name: 'clerk', ...spec });
const auditor = defineAgent({ name: 'auditor', ...spec, budgets: [{ ...budgets[0], name: 'support' }] });
const agents = [
  defineAgent({ name: 'support', ...spec, budgets, tools: [agentTool(clerk), agentTool(auditor)] }),
  defineAgent({ name: 'unpriced', model: 'claude-next', max_tokens: 1000, budgets }),
];

const scripts = new Map();
const hookEvents = new Map();
const harness = await startHarness({
  agents,
  address: inject('temporalAddress'),
  store: inject('database') === 'postgres' ? await createDatabase(inject('postgresUrl')) : undefined,
  worker: { onEvent: (event) => hookEvents.set(event.id, event), batches: { linger: 100, poll: 30 } },
  script: (request, { step }) => scripts.get(getPrompt(request))?.[step - 1] ?? reply('Done.', { usage }),
});
await harness.startWorker();
afterAll(() => harness.close());
const { api, longturn } = harness;

function createTenant(usd) {
  const tenant = createId('tenant');
  async function send({ script, agent = 'support', ...options } = {}) {
    const chat = longturn.conversation(createId(), { agent, context: { tenant, usd }, ...options });
    if (script) scripts.set(`${tenant} ${chat.id}`, script);
    return Object.assign(await chat.send(`${tenant} ${chat.id}`), { chat });
  }
  return {
    tenant,
    send,
    ask: async (options) => (await send(options)).result(),
    countRequests: () => api.requests.filter(({ body }) => getPrompt(body).startsWith(tenant)).length,
    getWarnings: () =>
      [...hookEvents.values()].filter(({ type, context }) => type === 'budget' && context.tenant === tenant),
  };
}
const countCompleted = (results) => results.filter(({ status }) => status === 'completed').length;

test('holds when many conversations start at once on two workers, and warns once', async () => {
  const { ask, countRequests, getWarnings } = createTenant(5);
  const results = await Promise.all(Array.from({ length: 12 }, () => ask()));
  expect([countCompleted(results), countRequests()]).toEqual([5, 5]);
  expect(results.find(({ status }) => status !== 'completed')).toMatchObject({
    status: 'stopped',
    stopReason: 'budget',
    error: {
      message: expect.stringContaining('The monthly budget of $5 for this `tenant` is used up: $5 is spent.'),
      budget: { usd: 5, spentUsd: 5, resetsAt: expect.any(Number) },
    },
  });
  await waitUntil(getWarnings).toMatchObject([{ usd: 5, contextKey: 'tenant', period: 'month' }]);
});

test("a tenant's request waits for its own reservations only, and deleting refunds nothing", async () => {
  const { send, ask, countRequests } = createTenant(1);
  const latch = createLatch();
  const first = await send({ script: [reply('Done.', { usage, hold: latch.opened })] });
  await waitUntil(countRequests).toBe(1);
  const second = await send();
  expect((await createTenant(1).ask()).status).toBe('completed');
  latch.open();
  expect((await second.result()).stopReason).toBe('budget');
  expect((await replay(await second.chat.export(), { agent: agents[0] })).divergence).toBeNull();
  await first.chat.delete();
  expect((await ask()).stopReason).toBe('budget');
  await expect(second.chat.compact()).rejects.toThrow('budget of $1');
  expect(countRequests()).toBe(1);
});

test('counts each request of a sub-agent once, and a raised budget resumes the tree', async () => {
  const { tenant, send, countRequests } = createTenant(3);
  const calls = ['clerk', 'clerk', 'auditor', 'auditor'].map((name) => toolUse(name, { task: tenant }));
  const turn = await send({ script: [reply(calls, { usage })] });
  expect((await turn.result()).stopReason).toBe('budget');
  await waitUntil(async () => (await turn.chat.status()).waiting).toEqual([]);
  expect(countRequests()).toBe(3);
  await turn.chat.updateContext({ usd: 6 });
  expect((await (await turn.chat.retry()).result()).status).toBe('completed');
  expect(countRequests()).toBe(6);
});

test('holds across batches, and counts the reply to a deleted conversation', async () => {
  const { send, ask, countRequests } = createTenant(2);
  api.batchOptions = { manual: true };
  const turns = [await send({ batch: true }), await send({ batch: true })];
  await waitUntil(() => api.batches.flatMap(({ customIds }) => customIds).length).toBe(2);
  const latch = createLatch();
  api.batchOptions = { beforeResults: () => latch.opened };
  await Promise.all(api.batches.map((batch) => batch.release()));
  await turns[0].chat.delete();
  latch.open();
  await turns[1].result();
  await waitUntil(
    async () => (await useJournal(({ db }) => db.selectFrom('longturn_batch_requests').selectAll().execute())).length,
  ).toBe(0);
  const results = await Promise.all(Array.from({ length: 4 }, () => ask({ batch: true })));
  expect([countCompleted(results), countRequests()]).toEqual([2, 4]);
});

test('starts again in the next period', async () => {
  const { ask } = createTenant(1);
  expect([(await ask()).status, (await ask()).status]).toEqual(['completed', 'stopped']);
  await useJournal(({ db }) => db.updateTable('longturn_budgets').set({ period_start: 0 }).execute());
  expect([(await ask()).status, (await ask()).status]).toEqual(['completed', 'stopped']);
  const time = Date.parse('2030-12-31T23:59:59Z');
  expect(getPeriodStart('day', time)).toBe(Date.parse('2030-12-31'));
  expect(getPeriodStart('month', time, 1)).toBe(Date.parse('2031-01-01'));
});

test('counts a model with no price at the highest price', async () => {
  const { ask } = createTenant(0.05);
  expect((await ask({ agent: 'unpriced' })).status).toBe('completed');
  expect((await ask({ agent: 'unpriced' })).stopReason).toBe('budget');
});

test.for([
  [{ usd: 1 }, 'needs `context.tenant`: a non-empty string or a number; got undefined'],
  [{ usd: 1, tenant: {} }, 'got type object'],
  [{ tenant: 'acme' }, 'must return a number >= 0; got undefined'],
])('the context %j fails the turn before a request', async ([context, message]) => {
  const { ask, countRequests } = createTenant(1);
  expect(await ask({ context })).toMatchObject({
    status: 'failed',
    error: { message: expect.stringContaining(message) },
  });
  expect(countRequests()).toBe(0);
});

test.for([{ usd: NaN }, { period: 'week' }, { contextKey: undefined }, { tenant: 'acme' }])(
  'defineAgent refuses %j',
  (fields) => {
    const defineInvalid = () => defineAgent({ name: 'invalid', model: MODEL, budgets: [{ ...budgets[0], ...fields }] });
    expect(defineInvalid).toThrow(`\`${Object.keys(fields)[0]}\``);
  },
);

async function useJournal(callback) {
  const journal = await openJournal(harness.settings);
  return callback(journal).finally(() => journal.close());
}
