import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { agentTool, defineAgent, defineTool, workflowTool } from 'longturn';
import {
  createModelJudge,
  fault,
  formatHtmlReport,
  formatJUnitReport,
  mcpToolUse,
  replay,
  reply,
  serverResult,
  text,
  toolUse,
} from 'longturn/testing';
import { sleepTool } from 'longturn/tools';
import { chromium } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { getMeanInterval } from '../../testing/evaluate/statistics.js';
import { createLatch, MODEL, shareHarness, waitForWaitingCalls, waitUntil } from '../support/harness.js';
import { ensureProgram } from '../support/programs.js';
import { createShopAgent, evaluateCase, lookUp, refund, REFUND_SCRIPT, setUpEvaluation } from './support.js';

const helper = defineAgent({ name: 'helper', model: MODEL });
const otherTools = [
  agentTool(helper, { readOnly: true }),
  agentTool(helper, { name: 'background_helper', background: true }),
  workflowTool({ name: 'provision', workflow: 'provision', readOnly: true }),
  defineTool({ name: 'wire', approval: true, run: () => 'Wired.' }),
  defineTool({ name: 'charge', onError: 'fail', run: () => Promise.reject(new Error('Declined.')) }),
  defineTool({
    name: 'migrate',
    idempotent: true,
    run: async (_input, { reportProgress, saveCheckpoint }) => (
      reportProgress(1),
      await saveCheckpoint(1),
      'Migrated.'
    ),
  }),
  sleepTool(),
];
const fullAgent = createShopAgent({ name: 'full', tools: otherTools });
const connectorAgent = defineAgent({
  name: 'connector',
  model: MODEL,
  mcp_servers: [
    { type: 'url', name: 'crm', url: 'https://crm.invalid/mcp', authorization_token: 'crm-token-0123456789' },
  ],
  tools: [{ type: 'mcp_toolset', mcp_server_name: 'crm' }],
});
const harness = shareHarness({ agents: [createShopAgent(), fullAgent, connectorAgent] });
const directory = mkdtempSync(join(tmpdir(), 'longturn-evaluate-'));
afterAll(() => rmSync(directory, { recursive: true }));

let refundRun;
beforeAll(async () => {
  const { chat, ask } = harness.createScenario(REFUND_SCRIPT, { context: { tenant: 'acme' } });
  await ask();
  refundRun = await chat.export();
});
const copyRun = (count) => Array.from({ length: count }, (_, index) => ({ ...refundRun, id: `order-${index}` }));
const getLastResult = (api) => JSON.stringify(api.requests.at(-1).body.messages.at(-1));

describe('statuses', () => {
  const otherRefund = toolUse('refund', { cents: 901 });
  test.each([
    ['the same run', REFUND_SCRIPT, 'unchanged', null],
    [
      'other key order, in one step',
      [[refund, toolUse('look_up', { fields: { b: 2, a: 1 }, order: '17' })], 'Refunded 900 cents.'],
      'unchanged',
      null,
    ],
    [
      'another answer',
      [[lookUp], [refund], 'Done.'],
      'changed',
      { step: 3, expected: 'Refunded 900 cents.', actual: 'Done.' },
    ],
    ['a read that is left out', REFUND_SCRIPT.slice(1), 'changed', { expected: { tool: 'look_up' }, actual: null }],
    ['a read that is repeated', [[lookUp], ...REFUND_SCRIPT], 'changed', { step: 2, actual: { tool: 'look_up' } }],
    ['another order of steps', [[refund], [lookUp], 'Refunded 900 cents.'], 'changed', { step: 2 }],
    [
      'another input',
      [[lookUp], [otherRefund]],
      'diverged',
      { step: 2, expected: { input: { cents: 900 } }, actual: { input: { cents: 901 } } },
    ],
    [
      'a side effect that is left out',
      ['Refunded 900 cents.'],
      'diverged',
      { expected: { tool: 'refund' }, actual: null },
    ],
    ['a side effect that is repeated', [[lookUp], [refund], [refund]], 'diverged', { step: 3, expected: null }],
    [
      'an input that is corrected',
      [[lookUp], [toolUse('refund', { cents: '900' })], ...REFUND_SCRIPT.slice(1)],
      'changed',
      { step: 2 },
    ],
    ['an API error', [[lookUp], fault.status(403)], 'failed', null],
  ])('%s', async (_name, script, status, firstDifference) => {
    const executions = [];
    const result = await evaluateCase([refundRun], script, { agent: createShopAgent({ executions, system: 'New.' }) });
    expect(result).toMatchObject({ id: refundRun.id, status, firstDifference });
    expect(result.api.requests[0].body.system).toBe('New.');
    expect(executions).toEqual([]);
  });

  test('a new policy or schema that rejects a recorded side effect diverges', async () => {
    const agent = createShopAgent({ policy: ({ tool }) => (tool === 'refund' ? 'forbid' : 'ask') });
    const result = await evaluateCase(refundRun, REFUND_SCRIPT, { agent });
    expect(result).toMatchObject({
      status: 'diverged',
      firstDifference: { what: expect.stringContaining('forbidden') },
    });
  });

  test('the messages are sent in turn, and a side effect matches only in its own turn', async () => {
    const script = ['Shall I?', [refund], 'Done.'];
    const { chat, ask } = harness.createScenario(script);
    await ask();
    await ask('Yes');
    const file = await chat.export();
    const result = await evaluateCase([chat], script);
    expect(result).toMatchObject({ status: 'unchanged', steps: 3, cost: (await chat.status()).usage.usd });
    expect(result.api.requests.map(({ body }) => body.messages.length)).toEqual([1, 3, 5]);
    expect(getLastResult(result.api)).toContain('Sent.');
    expect(await evaluateCase([chat], [[refund]])).toMatchObject({ status: 'diverged', firstDifference: { turn: 1 } });
    expect(await chat.export()).toEqual(file);
  });
});

describe('side effects', () => {
  test('with runReadOnly, only calls that are read-only by their input run', async () => {
    const executions = [];
    const calls = [{ query: 'select 1' }, { query: 'drop table orders' }, {}].map((input) => toolUse('sql', input));
    const jobCalls = [
      toolUse('helper', { task: 'Go' }),
      toolUse('background_helper', { task: 'Go' }),
      toolUse('provision'),
    ];
    const script = [
      [lookUp, ...calls, ...jobCalls, toolUse('sleep', { seconds: 3600 }), toolUse('refund', { cents: 1 })],
    ];
    const agent = createShopAgent({ executions, tools: otherTools });
    const { status, runs, api } = await evaluateCase(refundRun, script, { agent, runReadOnly: true });
    expect(status).toBe('diverged');
    expect(executions).toEqual(['sql']);
    expect(runs[0].run.calls.map(({ result }) => result)).toEqual([
      '{"cents":900}',
      'One row.',
      ...Array(7).fill(null),
    ]);
    expect(api.requestCount).toBe(1);
  });

  test('resolveCall supplies a result, and its error fails only that case', async () => {
    const { api, evaluate } = await setUpEvaluation([[toolUse('refund', { cents: 1 })], 'Done.']);
    const resolveCall = ({ id, input, context }) =>
      id === 'order-0' ? Promise.reject(new Error('No stub.')) : { ...input, ...context };
    const { cases } = await evaluate({ cases: copyRun(2), resolveCall });
    expect(cases[0]).toMatchObject({ status: 'failed', error: '`resolveCall` threw for the call to refund: No stub.' });
    expect(cases[1]).toMatchObject({ status: 'diverged', runs: [{ run: { text: 'Done.' } }] });
    expect(getLastResult(api)).toContain('acme');
  });

  test('no MCP server is sent, and its recorded calls are answered as client calls', async () => {
    const call = mcpToolUse('delete_contact', { id: 7 });
    const { chat, ask } = harness.createScenario([[call, serverResult(call, 'Deleted.'), text('Gone.')]], {
      agent: 'connector',
    });
    await ask();
    const { status, api } = await evaluateCase(chat, [[toolUse('crm_delete_contact', { id: 7 })], 'Gone.'], {
      agent: connectorAgent,
    });
    expect(status).toBe('unchanged');
    expect(getLastResult(api)).toContain('Deleted.');
    expect(JSON.stringify(api.requests.map(({ body }) => body))).not.toMatch(/crm\.invalid|crm-token|mcp_toolset/);
  });

  test('a prompt and an MCP server that depend on the context are resolved without the server', async () => {
    const { mcp_servers } = connectorAgent.definition;
    const tools = [{ type: 'mcp_toolset', mcp_server_name: 'crm', isEnabled: () => true }];
    const agent = createShopAgent({ system: ({ context }) => `Serve ${context.tenant}.`, mcp_servers, tools });
    const { status, api } = await evaluateCase(refundRun, REFUND_SCRIPT, { agent });
    expect(status).toBe('unchanged');
    expect(api.requests[0].body.system).toBe('Serve acme.');
    expect(JSON.stringify(api.requests.map(({ body }) => body))).not.toContain('crm.invalid');
  });

  test('an unknown server tool is refused before any request', async () => {
    const agent = createShopAgent({ tools: [{ type: 'send_mail_20300101', name: 'send_mail' }] });
    await expect(evaluateCase(refundRun, [], { agent })).rejects.toThrow('may have side effects');
  });
});

describe('recorded runs', () => {
  /** Expects `chat` to replay, and to be unchanged when the model repeats `script`. */
  async function expectUnchanged(chat, script) {
    const file = await chat.export();
    for (const options of [{}, { agent: fullAgent }]) expect((await replay(file, options)).divergence).toBeNull();
    const responses = [...script];
    const result = await evaluateCase(file, () => responses.shift(), { agent: fullAgent });
    expect(result).toMatchObject({ status: 'unchanged', error: null });
    expect(responses).toEqual([]);
    return result;
  }

  test('a denial, a queued message, an interrupt and a call that still waits', async () => {
    const script = [[toolUse('wire')], [toolUse('wire')], 'Stopped.', [toolUse('wire')]];
    const { chat, send, ask } = harness.createScenario(script, { agent: 'full' });
    await send();
    const [call] = await waitForWaitingCalls(chat);
    await send('Meanwhile');
    await chat.deny(call, { reason: 'Too much' });
    await waitUntil(async () => (await chat.status()).steps).toBe(2);
    await waitForWaitingCalls(chat);
    await ask('Stop', { ifBusy: 'interrupt' });
    await send('Again');
    await waitForWaitingCalls(chat);
    const { api } = await expectUnchanged(chat, script);
    expect(JSON.stringify(api.requests[1].body.messages)).toMatch(/Too much.*Meanwhile/);
  });

  test('a call that threw and was run again, and one whose result resolveCall supplies', async () => {
    const script = [[toolUse('charge')]];
    const { chat, ask } = harness.createScenario(script, { agent: 'full' });
    await ask();
    expect((await (await chat.retry({ rerunTool: true })).result()).status).toBe('failed');
    await expectUnchanged(chat, script);
    const result = await evaluateCase(chat, [...script, 'Charged.'], { agent: fullAgent, resolveCall: () => 'Paid.' });
    expect(result).toMatchObject({ status: 'changed', firstDifference: { actual: 'Charged.' } });
  });

  test('sub-agents, also in the background', async () => {
    const { chat, send } = harness.createScenario([], { agent: 'full' });
    const tasks = ['Found.', 'Found later.'].map((answer) => ({ task: harness.createScenario([answer]).chat.id }));
    const script = [
      [toolUse('helper', tasks[0])],
      [toolUse('background_helper', tasks[1])],
      [toolUse('wait')],
      'Done.',
    ];
    const turn = await send(harness.createScenario(script).chat.id);
    expect((await turn.result()).text).toBe('Done.');
    const { api } = await expectUnchanged(chat, script);
    expect(JSON.stringify(api.requests.at(-1).body.messages)).toMatch(/Found\..*"running".*Found later/);
  });

  test('a sleep, a delayed message, a checkpoint, files, a limit notice and a deadline take no time', async () => {
    const sleep = [toolUse('sleep', { seconds: 36_000 })];
    const script = [[toolUse('migrate')], sleep, 'Awake.', [toolUse('wire')]];
    const { chat, send, ask } = harness.createScenario(script, { agent: 'full' });
    await chat.writeFile('notes.txt', 'Notes');
    const turn = await send(undefined, { limits: { steps: 3, duration: '1 day' } });
    await waitUntil(async () => (await chat.status()).status).toBe('waiting');
    await send('Wake up', { deliverAt: new Date(Date.now() + 50) });
    await turn.result();
    expect((await ask('Wire it', { limits: { duration: 3000 } })).error.limit).toBe('duration');
    await expectUnchanged(chat, script.slice(0, (await chat.status()).steps));
  });

  test('a fork is evaluated from its first message, and a rewind without the turns that it set aside', async () => {
    const { chat, ask } = harness.createScenario(['One.', 'Two.', 'Three.', 'Four.'], { agent: 'full' });
    await ask();
    await ask('More', { key: 'second' });
    await (await chat.rewindToTurn('second')).result();
    const fork = await chat.fork({ message: 'Further' });
    await (await fork.lastTurn()).result();
    await expectUnchanged(fork, ['One.', 'Three.', 'Four.']);
  });
});

describe('scores', () => {
  const hasAmount = ({ text: answer }) => answer.includes('900');
  const createNoisyScript = (period) => {
    let answerCount = 0;
    return [[lookUp], [refund], () => (++answerCount % period === 0 ? 'Refunded.' : 'Refunded 900 cents.')];
  };

  test.each([
    ['noise', 1, 5, 'inconclusive', 'unchanged', 0.8],
    ['a lasting drop', 2, 1, 'regressed', 'changed', 0],
  ])('repeats tell %s apart', async (_name, caseCount, period, verdict, status, mean) => {
    const { evaluate } = await setUpEvaluation(createNoisyScript(period));
    const { score, cases } = await evaluate({ cases: copyRun(caseCount), score: hasAmount, repeats: 5 });
    expect(score).toMatchObject({ verdict, mean, recordedMean: 1, isModelLabelled: false });
    expect(cases[0]).toMatchObject({ status, score: mean, recordedScore: 1 });
    expect(cases[0].interval[1] - cases[0].interval[0]).toBeGreaterThan(0.4);
  });

  test('intervals equal the textbook values', () => {
    expect(getMeanInterval([1, 1, 1, 1, 1, 1, 1, 1, 0, 0])).toEqual([
      expect.closeTo(0.49, 2),
      expect.closeTo(0.943, 2),
    ]);
    expect(getMeanInterval([2, 4, 6])).toEqual([expect.closeTo(-0.968, 2), expect.closeTo(8.968, 2)]);
  });

  test("a judge's scores are model-labelled, and its cost is counted", async () => {
    const verdict = JSON.stringify({ reason: 'Clear.', score: 0.5 });
    const { api, evaluate } = await setUpEvaluation((request, { step }) =>
      request.tools ? REFUND_SCRIPT[step - 1] : verdict,
    );
    const report = await evaluate({
      cases: refundRun,
      score: { hasAmount, judge: createModelJudge({ criteria: 'Is clear.' }) },
    });
    expect(report.score).toMatchObject({ mean: 0.75, isModelLabelled: true });
    expect(report.cases[0].runs[0].scores.judge).toEqual({
      score: 0.5,
      reason: 'Clear.',
      labelledBy: 'claude-sonnet-5-5',
    });
    expect(report.cost).toBeGreaterThan(report.cases[0].runs[0].run.usd);
    expect(api.requestCount).toBe(5);
  });
});

describe('cost', () => {
  const ONE_DOLLAR_SCRIPT = [reply([text('No.')], { usage: { input_tokens: 0, output_tokens: 50_000 } })];

  test('maxUsd stops requests, and a higher limit resumes without paying again', async () => {
    vi.stubEnv('LONGTURN_ENCRYPTION_KEYS', `key1:${Buffer.alloc(32, 1).toString('base64')}`);
    onTestFinished(() => void vi.unstubAllEnvs());
    const { api, evaluate } = await setUpEvaluation(ONE_DOLLAR_SCRIPT);
    const resumeFile = join(directory, 'limit');
    const options = { agent: createShopAgent({ max_tokens: 50_000 }), cases: copyRun(10), resumeFile };
    for (let runCount = 0; runCount < 2; runCount++) {
      const report = await evaluate({ ...options, maxUsd: 3 });
      expect(report).toMatchObject({ reachedMaxUsd: true, cost: 3, counts: { failed: 7 } });
      expect(api.requestCount).toBe(3);
    }
    expect(readFileSync(resumeFile, 'utf8')).not.toContain('No.');
    expect(await evaluate({ ...options, maxUsd: 20 })).toMatchObject({
      reachedMaxUsd: false,
      cost: 10,
      counts: { failed: 0 },
    });
    expect(api.requestCount).toBe(10);
    expect(existsSync(resumeFile)).toBe(false);
  });

  test('batches cost half, and one that is open at an abort is collected later', async () => {
    const latch = createLatch();
    const { api, evaluate } = await setUpEvaluation(() => latch.opened.then(() => ONE_DOLLAR_SCRIPT[0]));
    const controller = new AbortController();
    const options = { cases: copyRun(3), batch: true, resumeFile: join(directory, 'batch') };
    const aborted = evaluate({ ...options, signal: controller.signal }).catch((error) => error);
    await waitUntil(() => api.requestCount).toBe(3);
    const batchCount = api.batches.length;
    controller.abort(new Error('Ctrl-C'));
    expect((await aborted).message).toBe('Ctrl-C');
    latch.open();
    expect(await evaluate(options)).toMatchObject({ cost: 1.5, counts: { diverged: 3 } });
    expect(api.batches).toHaveLength(batchCount);
  });
});

describe('bad input', () => {
  test('a summary from list() is rejected, with the call that converts it', async () => {
    const { evaluate } = await setUpEvaluation(REFUND_SCRIPT);
    const cases = [{ id: 'order-17', status: 'completed', cursor: 'cursor-1' }];
    await expect(evaluate({ cases })).rejects.toThrow('longturn.conversation(summary.id)');
  });

  test('a damaged export or a scorer that throws fails only its case, in order', async () => {
    const truncatedPath = join(directory, 'truncated.json');
    writeFileSync(truncatedPath, JSON.stringify(refundRun).slice(0, 300));
    const edited = JSON.parse(JSON.stringify(refundRun).replace('Sent.', 'Lost.'));
    const score = ({ id }) => ({ 'order-0': () => JSON.parse('{'), 'order-1': () => NaN, 'order-2': () => 1 })[id]();
    const { evaluate } = await setUpEvaluation(REFUND_SCRIPT);
    const { cases } = await evaluate({
      cases: [truncatedPath, edited, null, { ...refundRun, agent: 'sales' }, ...copyRun(3)],
      score,
    });
    expect(cases.map(({ error }) => error)).toEqual([
      expect.stringContaining('truncated.json is not valid JSON'),
      expect.stringContaining('does not match its checksum'),
      expect.stringContaining('cases[2] is not a Longturn export'),
      expect.stringContaining('a run of agent "sales"'),
      expect.stringContaining('The scorer "score" threw'),
      expect.stringContaining('must return a finite number'),
      null,
    ]);
  });

  test.each([
    [{ cases: [] }, '`cases` is empty'],
    [{ repeats: 0 }, '`repeats` must be an integer from 1 to 1000; got 0.'],
    [{ maxUsd: NaN }, '`maxUsd` must be a number'],
    [{ score: 1 }, '`score` must be a function'],
    [{ agent: {} }, '`agent` must be an agent'],
    [{ maxUSD: 1 }, 'Did you mean `maxUsd`?'],
    [{ resumeFile: 'package.json' }, 'it has other content'],
  ])('%j is refused before any request', async (options, message) => {
    const { api, evaluate } = await setUpEvaluation([]);
    await expect(evaluate({ cases: refundRun, ...options })).rejects.toThrow(message);
    expect(api.requestCount).toBe(0);
  });
});

const chromiumPath = ensureProgram('chromium', ['chromium']);

test.skipIf(!chromiumPath)(
  'the reports keep markup as text, and the HTML one shows both runs side by side',
  async () => {
    const markup = '</div><img src="x.png"><script>document.title = 1</script>]]>\u0001';
    const { evaluate } = await setUpEvaluation([[lookUp], [refund], markup]);
    const report = await evaluate({ cases: [{ ...refundRun, id: markup }, null] });
    const browser = await chromium.launch({ executablePath: chromiumPath });
    onTestFinished(() => browser.close());
    const page = await browser.newPage();
    await page.setContent(formatHtmlReport(report));
    expect(await page.locator('img, script, link').count()).toBe(0);
    const [recorded, actual] = await page.locator('.answer .text').all();
    expect([await recorded.textContent(), await actual.textContent()]).toEqual(['Refunded 900 cents.', markup]);
    expect((await recorded.boundingBox()).y).toBe((await actual.boundingBox()).y);
    await page.getByLabel('changed', { exact: false }).nth(1).uncheck();
    expect(await actual.isVisible()).toBe(false);

    const elements = await page.evaluate(
      (xml) =>
        [...new DOMParser().parseFromString(xml, 'text/xml').querySelectorAll('*')].map(({ tagName }) => tagName),
      formatJUnitReport(report, { failOn: ['changed', 'failed'] }),
    );
    expect(elements).toEqual(['testsuites', 'testsuite', 'testcase', 'failure', 'testcase', 'error']);
  },
);
