import { agentTool, defineAgent, defineTool } from 'longturn';
import { createHandler, scopedId } from 'longturn/http';
import { evaluateAgent, replay, reply, startStandIn, text, thinking, toolUse } from 'longturn/testing';
import { describe, expect, test } from 'vitest';
import { z } from 'zod';
import { createPostInit, readSseFrames } from '../http/support.js';
import {
  collectAll,
  createId,
  createLatch,
  MODEL,
  shareHarness,
  waitForWaitingCalls,
  waitUntil,
} from '../support/harness.js';

const runs = [];
const recordRun = (_input, { conversation, context, toolUse }) => (
  runs.push({ conversation, tool: toolUse.name, plan: context.plan }),
  'Done.'
);
const getRuns = (chat) =>
  runs.filter(({ conversation }) => conversation === chat.id).map(({ tool, plan }) => [tool, plan]);
const isPro = ({ context }) => {
  if (context.plan === 'broken-tool') throw new Error('no such plan');
  return context.plan === 'pro';
};
const refund = defineTool({ name: 'refund', isEnabled: isPro, run: recordRun });
const wire = defineTool({ name: 'wire', isEnabled: isPro, approval: true, run: recordRun });
const look = defineTool({ name: 'look', run: recordRun });
const clerk = defineAgent({ name: 'clerk', model: MODEL, system: ({ context }) => context.plan, tools: [wire] });
let promptPrefix = 'Plan';
let evaluationCount = 0;
const agent = defineAgent({
  name: 'agent',
  model: MODEL,
  context: z.object({ plan: z.string() }),
  async system({ context }) {
    evaluationCount++;
    if (context.plan === 'broken-prompt') throw new Error('no such prompt');
    return context.plan === 'no-prompt' ? undefined : `${promptPrefix}: ${context.plan}`;
  },
  tools: [refund, look, wire, { type: 'web_search_20250305', name: 'web_search', isEnabled: isPro }, agentTool(clerk)],
});
const harness = shareHarness({ agents: [agent] });

const FREE = ['Plan: free', ['look', 'clerk']];
const PRO = ['Plan: pro', ['refund', 'look', 'wire', 'web_search', 'clerk']];
const getPrefix = ({ system, tools = [] }) => [system[0].text ?? system, tools.map(({ name }) => name)];
const createScenario = (plan, responses, fields) => harness.createScenario(responses, { context: { plan, ...fields } });
const getOutcomes = async (chat) =>
  (await collectAll(chat.history())).flatMap((event) => (event.type === 'result' ? event.outcome : []));
async function expectReplayToMatch(chat) {
  const recorded = await chat.export();
  for (const options of [{ agent }, {}]) expect((await replay(recorded, options)).divergence).toBeNull();
}
const thoughtfulReply = () => reply([thinking('Hm.'), text('Yes.')]);

test('evaluates the functions once for a conversation, and again after an update', async () => {
  const { chat, ask, getRequestBodies } = createScenario('free', [[toolUse('refund')], thoughtfulReply(), 'B', 'C']);
  evaluationCount = 0;
  await ask();
  await ask('Again');
  expect(evaluationCount).toBe(1);
  await chat.updateContext({ plan: 'pro' }, { by: 'billing' });
  await chat.updateContext({ plan: 'pro' });
  expect((await ask('Now')).status).toBe('completed');
  expect(getRequestBodies().map(getPrefix)).toEqual([FREE, FREE, FREE, PRO]);
  expect(getRuns(chat)).toEqual([]);
  expect((await collectAll(chat.history())).filter(({ topic }) => topic === 'context')).toMatchObject([
    { by: 'billing', fields: { plan: 'pro' } },
  ]);
});

test('an evaluation gives each turn its recorded context', async ({ onTestFinished }) => {
  const script = ['A', [toolUse('refund')], 'B'];
  const { chat, ask } = createScenario('free', script);
  await ask();
  await chat.updateContext({ plan: 'pro' });
  await ask('Again');
  const api = await startStandIn({ script });
  onTestFinished(() => api.close());
  const report = await evaluateAgent({ agent, cases: [await chat.export()], anthropic: api.client() });
  expect(report.cases[0].status).toBe('unchanged');
  expect(api.requests.map(({ body }) => getPrefix(body))).toEqual([FREE, PRO, PRO]);
});

test('an open turn keeps its context, but a disabled tool is refused at once', async () => {
  const latch = createLatch();
  const calls = reply([toolUse('refund'), toolUse('look')], { hold: latch.opened });
  const { chat, send, ask, getRequestBodies } = createScenario('pro', [calls, 'A', [toolUse('look')], 'B']);
  const turn = await send();
  await waitUntil(() => getRequestBodies().length).toBe(1);
  await chat.updateContext({ plan: 'free' });
  latch.open();
  await turn.result();
  await ask('Again');
  expect(getRequestBodies().map(getPrefix)).toEqual([PRO, PRO, FREE, FREE]);
  expect(getRuns(chat)).toEqual([
    ['look', 'pro'],
    ['look', 'free'],
  ]);
  expect(await getOutcomes(chat)).toContain('forbidden');
  await expectReplayToMatch(chat);
});

test('withdraws the approval requests of a disabled tool, in sub-agents too', async () => {
  const tenant = createId('tenant');
  const { chat, send, getRequestBodies } = createScenario(
    'pro',
    [
      (request) => [toolUse('wire'), toolUse('clerk', { task: request.messages[0].content[0].text })],
      [toolUse('wire')],
      'A',
      'B',
    ],
    { tenant },
  );
  const turn = await send();
  await waitUntil(
    async () => (await harness.longturn.approvals({ conversation: chat.id, reason: 'approval' })).length,
  ).toBe(2);
  await chat.updateContext({ plan: 'free' });
  expect((await turn.result()).text).toBe('B');
  expect(runs.filter(({ tool }) => tool === 'wire')).toEqual([]);
  expect((await collectAll(chat.history())).filter(({ type }) => type === 'withdrawn')).toHaveLength(2);
  expect(getPrefix(getRequestBodies()[2])).toEqual(['pro', ['wire']]);
  expect(await harness.longturn.list({ context: { tenant, plan: 'pro' } })).toEqual([]);
  await expectReplayToMatch(chat);
  expect((await harness.longturn.list({ context: { tenant, plan: 'free' } })).map(({ id }) => id)).toContain(chat.id);
});

test.for([
  ['broken-prompt', 'The `system` of agent "agent" threw an error: no such prompt'],
  ['no-prompt', 'must return a string or an array of text blocks; got undefined'],
  ['broken-tool', /The `isEnabled` of tool "\w+" threw an error: no such plan/],
])('plan %s fails the turn before a request, and an update and a retry recover', async ([plan, message]) => {
  const { chat, ask, getRequestBodies } = createScenario(plan, ['A', 'B']);
  expect((await ask()).error.message).toMatch(message);
  await chat.updateContext({ plan: 'pro' });
  expect((await (await chat.retry()).result()).text).toBe('A');
  await chat.updateContext({ plan });
  expect((await ask('Again')).error.message).toMatch(message);
  expect((await (await chat.retry()).result()).status).toBe('failed');
  expect(getRequestBodies().map(getPrefix)).toEqual([PRO]);
  await expectReplayToMatch(chat);
});

test('an `isEnabled` that throws for a waiting call fails the turn', async () => {
  const { chat, send } = createScenario('pro', [[toolUse('wire')]]);
  const turn = await send();
  await waitForWaitingCalls(chat);
  await chat.updateContext({ plan: 'broken-tool' });
  expect(await turn.result()).toMatchObject({ status: 'failed', error: { kind: 'tool', tool: 'wire' } });
});

test('a fork of an earlier step, or a rewind, has the latest context', async () => {
  const { chat, ask, getRequestBodies } = createScenario('pro', ['A', 'B', 'C', 'D', 'E']);
  await ask(undefined, { key: 'first' });
  await chat.updateContext({ plan: 'free' });
  await ask('Again');
  await (await (await chat.fork({ at: 1 })).lastTurn()).result();
  await (await (await chat.fork({ at: 1, agent: 'clerk', model: 'claude-sonnet-5-5' })).lastTurn()).result();
  await (await chat.rewindToTurn('first')).result();
  expect(getRequestBodies().map(getPrefix)).toEqual([PRO, FREE, FREE, ['free', []], FREE]);
  expect(getRequestBodies()[3].model).toBe('claude-sonnet-5-5');
});

test('upgrade() evaluates the deployed functions', async ({ onTestFinished }) => {
  const { chat, ask, getRequestBodies } = createScenario('free', [thoughtfulReply(), 'B']);
  await ask();
  expect(await chat.upgrade()).toEqual({ changed: false, droppedThinking: 0 });
  promptPrefix = 'Tier';
  onTestFinished(() => void (promptPrefix = 'Plan'));
  expect(await chat.upgrade()).toEqual({ changed: true, droppedThinking: 1 });
  await ask('Again');
  expect(getRequestBodies().map(getPrefix)).toEqual([FREE, ['Tier: free', FREE[1]]]);
});

test('refuses an invalid update, and matches a handle against the current or the initial context', async () => {
  const { chat, ask } = createScenario('free', ['A']);
  await ask();
  const openHandle = (context) => harness.longturn.conversation(chat.id, { agent, context });
  for (const fields of [null, [], { plan: undefined }, { plan: 1 }, { note: 'x'.repeat(1_000_000) }])
    await expect(openHandle().updateContext(fields)).rejects.toMatchObject({ code: 'invalid_input' });
  await chat.updateContext({ plan: 'pro' });
  for (const plan of ['free', 'pro']) expect((await openHandle({ plan }).status()).context).toEqual({ plan: 'pro' });
  await expect(openHandle({ plan: 'team' }).updateContext({ plan: 'team' })).rejects.toMatchObject({
    code: 'conflict',
  });
});

test('over HTTP, an update needs `override` and `inspect`, and cannot change the scope', async () => {
  const { chat, ask } = createScenario('free', ['A'], { tenant: 'acme' });
  await ask();
  async function postContext(context, access) {
    const grant = { by: 'admin-1', scope: { tenant: 'acme' }, can: 'all', agents: 'all', ...access };
    const handler = createHandler({ longturn: harness.longturn, authorize: () => grant });
    const init = { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify({ context }) };
    return (await handler(new Request(`http://app.test/conversations/${chat.id}/context`, init))).status;
  }
  expect(await postContext({ plan: 'pro' }, { can: ['read', 'inspect', 'send'] })).toBe(403);
  expect(await postContext({ plan: 'pro' }, { can: ['override'] })).toBe(403);
  expect(await postContext({ plan: 'pro' }, { context: { plan: 'free' } })).toBe(403);
  expect(await postContext({ plan: 'pro' }, { scope: { tenant: 'other' } })).toBe(404);
  for (const tenant of ['other', null]) expect(await postContext({ plan: 'pro', tenant })).toBe(403);
  expect((await chat.status()).context).toEqual({ plan: 'free', tenant: 'acme' });
  expect(await postContext({ plan: 'pro' })).toBe(200);
  expect((await chat.status()).context).toEqual({ plan: 'pro', tenant: 'acme' });
});

test('an update that moves a conversation to another scope ends the access of the previous one', async () => {
  const scope = { tenant: 'acme' };
  const publicId = createId();
  const chat = harness.longturn.conversation(scopedId(scope, publicId));
  const messages = [
    { id: 'message-1', role: 'user', parts: [{ type: 'text', text: 'Hi' }] },
    { id: 'message-2', role: 'assistant', parts: [{ type: 'text', text: 'Hello.' }] },
  ];
  await harness.longturn.importConversation(chat.id, { agent, context: { ...scope, plan: 'free' }, messages });
  const grant = { by: 'user-1', scope, can: ['read', 'send'], agents: 'all' };
  const handler = createHandler({ longturn: harness.longturn, authorize: () => grant });
  const request = (path, body) => handler(new Request(`http://app.test${path}`, body && createPostInit(body)));
  const frames = readSseFrames(await request(`/conversations/${publicId}/events`));
  await frames.next();

  await chat.updateContext({ tenant: 'other' });
  expect((await collectAll(frames)).at(-1).data.error.code).toBe('unknown_conversation');
  const responses = [
    await request('/chat', { id: publicId, agent: 'agent', messages: messages.slice(0, 1) }),
    await request(`/conversations/${publicId}/messages`, { agent: 'agent', message: 'Hi' }),
  ];
  expect(responses.map(({ status }) => status)).toEqual([404, 404]);
});

describe('defineAgent', () => {
  test.for([
    [{ tools: [defineTool({ name: 'look', isEnabled: false })] }, 'needs `isEnabled` as a function'],
    [{ tools: [{ type: 'web_search_20250305', name: 'web_search', enabled: isPro }] }, 'unknown option `enabled`'],
  ])('refuses %j', ([spec, message]) => {
    expect(() => defineAgent({ name: 'invalid', model: MODEL, ...spec })).toThrow(message);
  });
});
