import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { DefaultLogger } from '@temporalio/worker';
import { defineAgent, defineTool } from 'longturn';
import { fault, serverResult, serverToolUse, startHarness, startStandIn, text, toolUse } from 'longturn/testing';
import { afterAll, beforeEach, expect, inject, test } from 'vitest';
import { createTempFileFactory, getPrompt } from '../client/support.js';
import { createId, MODEL, waitUntil } from '../support/harness.js';

const KEYS = { north: 'key-of-the-north-tenant', south: 'key-of-the-south-tenant' };
// Each mock API accepts only its own key, and has only its own batches.
const apis = { north: await startStandIn({ apiKey: KEYS.north }), south: await startStandIn({ apiKey: KEYS.south }) };
const leak = defineTool({ name: 'leak', run: (_input, { context }) => KEYS[context.tenant] });
const logEntries = [];
const harness = await startHarness({
  agents: [
    defineAgent({ name: 'agent', model: MODEL, tools: [leak] }),
    defineAgent({
      name: 'analyst',
      model: MODEL,
      tools: [{ type: 'code_execution_20260120', name: 'code_execution' }],
    }),
  ],
  address: inject('temporalAddress'),
  worker: {
    logger: new DefaultLogger('DEBUG', ({ message, meta }) => logEntries.push({ message, meta })),
    batches: { linger: 300, poll: 30, maxDirect: 1 },
    retry: { initialInterval: 1 },
    async anthropic({ context: { tenant } }) {
      if (tenant === 'revoked') return apis.north.client({ apiKey: 'a-key-that-was-revoked' });
      if (tenant === 'unreachable') throw new Error('The vault rejected sk-ant-secret-1.');
      return apis[tenant]?.client();
    },
  },
});
afterAll(() => Promise.all([harness, apis.north, apis.south].map((server) => server.close())));
const createTempFile = createTempFileFactory();

beforeEach(() => {
  for (const api of Object.values(apis)) {
    api.script = () => 'Done.';
    api.batchOptions = {};
    api.requests.length = api.batches.length = 0;
  }
});

async function send(tenant, options) {
  const chat = harness.longturn.conversation(createId(), {
    agent: 'agent',
    context: { tenant, user: createId() },
    ...options,
  });
  return Object.assign(await chat.send(tenant), { chat });
}

test("sends replies, summaries and repair probes with the tenant's client, and redacts its key", async () => {
  apis.south.script = (request, { step }) => {
    if (step === 1) return [toolUse('leak')];
    const isRejected = JSON.stringify(request.messages).includes('[redacted]');
    return isRejected ? fault.status(400, { message: `Rejected for ${KEYS.south}.` }) : 'Done.';
  };
  const turn = await send('south');
  expect((await turn.result()).status).toBe('completed');
  await turn.chat.compact();
  expect(apis.south.requests.length).toBeGreaterThan(3);
  expect([apis.north.requests, harness.api.requests]).toEqual([[], []]);
  expect(JSON.stringify(await turn.chat.export())).toContain('Rejected for [redacted].');

  await turn.chat.updateContext({ tenant: 'north' });
  apis.north.script = () => fault.status(403);
  await (await turn.chat.send('Again')).result();
  expect(apis.north.requests).toHaveLength(1);
});

test("downloads code execution's files with the tenant's client", async () => {
  const call = serverToolUse('bash_code_execution');
  const content = [{ type: 'bash_code_execution_output', file_id: apis.south.addFile('chart.png', 'image') }];
  const result = { type: 'bash_code_execution_result', stdout: '', stderr: '', return_code: 0, content };
  apis.south.script = [[call, serverResult(call, result), text('Done.')]];
  const turn = await send('south', { agent: 'analyst' });
  await turn.result();
  expect((await turn.chat.listFiles()).map(({ path }) => path)).toContainEqual(expect.stringContaining('chart.png'));
});

test.for([
  ['unknown', "it must return one of the SDK's clients; got undefined."],
  ['unreachable', 'The vault rejected [redacted].'],
])('fails the turn of tenant %s with the cause', async ([tenant, cause]) => {
  const { error } = await (await send(tenant)).result();
  expect(error).toMatchObject({
    kind: 'authentication',
    message: `The worker's \`anthropic\` function failed: ${cause}`,
  });
});

test('a batch has one client, which polls it after a restart, an update and a delete', async () => {
  for (const api of Object.values(apis)) api.batchOptions = { manual: true };
  await harness.stopWorkers();
  const turns = await Promise.all(
    ['north', 'north', 'south', 'south', 'revoked'].map((tenant) => send(tenant, { batch: true })),
  );
  await harness.startWorker();
  expect((await turns[4].result()).error.kind).toBe('authentication');
  await waitUntil(() =>
    Object.values(apis).map(({ batches }) => batches.flatMap(({ customIds }) => customIds).length),
  ).toEqual([2, 2]);
  await harness.stopWorkers();
  await turns[0].chat.delete();
  await turns[1].chat.updateContext({ tenant: 'south' });
  await Promise.all(Object.values(apis).flatMap(({ batches }) => batches.map((batch) => batch.release())));
  await harness.startWorker();
  for (const turn of turns.slice(1, 4)) expect((await turn.result()).text).toBe('Done.');
  expect(Object.values(apis).map(({ requests }) => requests.map(({ body }) => getPrompt(body)))).toEqual([
    ['north', 'north'],
    ['south', 'south'],
  ]);
});

test("a rate-limited tenant's rows do not hold the slots of another tenant's job", async () => {
  apis.north.script = () => fault.status(429, { retryAfter: 3600 });
  const input = createTempFile('csv', 'name\na\nb\n');
  const startJob = (tenant) =>
    harness.longturn.batch({ agent: 'agent', input, prompt: '{{name}}', context: { tenant }, direct: true });
  const limitedJob = await startJob('north');
  await waitUntil(() => apis.north.requests.length).toBe(1);
  await startJob('south');
  await waitUntil(() => harness.longturn.count({ context: { tenant: 'south' }, status: 'running' })).toBe(0);
  expect([apis.north.requests.length, apis.south.requests.length]).toEqual([1, 2]);
  await limitedJob.cancel();
});

test('no key is in the journal or the log', () => {
  const directory = dirname(harness.settings.store);
  const files = readdirSync(directory).filter((name) => name.startsWith('journal'));
  const stored = files.map((name) => readFileSync(join(directory, name), 'latin1')).join() + JSON.stringify(logEntries);
  expect(stored).toContain('Rejected for [redacted]');
  for (const key of [...Object.values(KEYS), 'a-key-that-was-revoked', 'sk-ant-secret'])
    expect(stored).not.toContain(key);
});
