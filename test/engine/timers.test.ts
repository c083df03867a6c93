import { agentTool, defineAgent, defineTool } from 'longturn';
import { sleepTool } from 'longturn/tools';
import { deferredResults, fault, replay, reply, serverToolUse, text, thinking, toolUse } from 'longturn/testing';
import { describe, expect, inject, test } from 'vitest';
import { openJournal } from '../../store/journal.js';
import { expectEachToExtendTheLast, pay, retryAndWait, webSearch } from '../support/conversations.js';
import {
  collectAll,
  connectTemporal,
  createId,
  createLatch,
  MODEL,
  shareHarness,
  waitForWaitingCalls,
  waitUntil,
} from '../support/harness.js';
import { waitUntilClosed } from '../support/temporal.js';

const HOUR_MS = 3_600_000;
/** The second argument of each run of `charge` and `scan`, by conversation. */
const runs = new Map();
const getRuns = (chat) => runs.get(chat.id) ?? [];

/** The first run in a conversation ends only after its signal aborts. */
async function runUntilAborted(_input, call) {
  const { conversation, signal, checkpoint, saveCheckpoint } = call;
  if (checkpoint) return `resumed at ${checkpoint}`;
  await saveCheckpoint(19);
  runs.set(conversation, [...(runs.get(conversation) ?? []), call]);
  return new Promise((resolve) => signal.addEventListener('abort', () => resolve('finished late')));
}

const tools = [
  sleepTool({ max: '2h' }),
  pay,
  webSearch,
  defineTool({ name: 'noop', run: () => 'ok' }),
  defineTool({ name: 'charge', run: runUntilAborted }),
  defineTool({ name: 'scan', idempotent: true, run: runUntilAborted }),
];
const child = defineAgent({ name: 'child', model: MODEL, tools });
const agent = defineAgent({ name: 'agent', model: MODEL, tools: [...tools, agentTool(child)] });
const brief = defineAgent({ name: 'brief', model: MODEL, tools, limits: { duration: '500ms' } });
const harness = shareHarness({ agents: [agent, brief] });
const { createScenario } = harness;

const listEvents = async (chat, type) => (await collectAll(chat.history())).filter((event) => event.type === type);
const listNotices = async (chat) => (await listEvents(chat, 'notice')).filter(({ topic }) => topic === 'limit');
const getLastContent = (body) => JSON.stringify(body.messages.at(-1).content);
const terminateRun = async (chat) => (await connectTemporal()).workflow.getHandle(chat.id).terminate();
/** Lowers the open turn's limit, so that its deadline passes in the state that the test has set up. */
const expireTurn = (chat) => retryAndWait(chat, { limits: { duration: 1 } });
const TIMED_OUT = { status: 'stopped', stopReason: 'limit', error: { kind: 'limit', limit: 'duration' } };

/** Waits until the run has a timer of about an hour and no activity, and asserts that no sweep is due before it. */
async function expectOnlyTimer(chat) {
  const handle = (await connectTemporal()).workflow.getHandle(chat.id);
  const getTimerSeconds = ({ timerStartedEventAttributes: timer }) => Number(timer?.startToFireTimeout.seconds);
  await waitUntil(async () => (await handle.fetchHistory()).events.some((event) => getTimerSeconds(event) > 3000)).toBe(
    true,
  );
  await waitUntil(async () => (await handle.describe()).raw.pendingActivities).toEqual([]);
  const journal = await openJournal(harness.settings);
  const row = await journal.selectConversations().where('id', '=', chat.id).executeTakeFirst();
  await journal.close();
  expect(row.check_at - row.updated_at).toBeGreaterThan(3_000_000);
}

describe('sleep', () => {
  test('waits on a timer, shows until when, and is ended by a message', async () => {
    const until = new Date(Date.now() + HOUR_MS);
    const { chat, send, getRequestBodies } = createScenario([[toolUse('sleep', { until: until.toJSON() })], 'Awake.']);
    await send();
    expect(await waitForWaitingCalls(chat)).toMatchObject([{ reason: 'sleep', deadline: +until }]);
    expect(await chat.status()).toMatchObject({ status: 'waiting', sleepingUntil: +until });
    expect(await harness.longturn.approvals({ conversation: chat.id })).toEqual([]);
    await expectOnlyTimer(chat);
    expect((await (await send('Wake up')).result()).text).toBe('Awake.');
    expect(JSON.stringify(getRequestBodies()[1].messages.slice(2))).toMatch(/ended the sleep early.*Wake up/);
    expect(await chat.status()).not.toHaveProperty('sleepingUntil');
  });

  test('ends at its time, and reports invalid input and the maximum to the model', async () => {
    const inputs = [
      [{ seconds: 0.2 }, 'The sleep has ended. The time is 2'],
      [{ until: '2020-01-01T00:00:00+02:00' }, 'not in the future'],
      [{ seconds: 7201 }, 'at most 2 hours'],
      [{ seconds: -1 }, 'not valid'],
      [{}, 'exactly one'],
      [{ until: '2099-01-01T09:00' }, 'with an offset'],
      [{ until: '2099-02-30T09:00Z' }, 'ISO 8601'],
    ];
    const { ask, getRequestBodies } = createScenario([inputs.map(([input]) => toolUse('sleep', input)), 'Done.']);
    await ask();
    expect(
      getRequestBodies()[1]
        .messages.at(-1)
        .content.map(({ content }) => content),
    ).toEqual(inputs.map(([, expected]) => expect.stringContaining(expected)));
    expect(() => sleepTool({ max: '30' })).toThrow('`max` must be');
  });

  test('does not start while a message is queued', async () => {
    const { open, opened } = createLatch();
    const { send, getRequests } = createScenario([
      reply([toolUse('sleep', { seconds: 3600 })], { hold: opened }),
      'Hi.',
    ]);
    await send();
    await waitUntil(getRequests).toHaveLength(1);
    const turn = await send('Are you there?');
    open();
    expect((await turn.result()).text).toBe('Hi.');
  });
});

describe('limits.duration', () => {
  test("an agent's limit stops a stream, and a retry needs a higher one", async () => {
    const { chat, ask, getRequests } = createScenario([fault.stall(), fault.stall()], { agent: 'brief' });
    expect(await ask()).toMatchObject({ ...TIMED_OUT, error: { max: 500 } });
    const requestCount = getRequests().length;
    expect(await retryAndWait(chat)).toMatchObject(TIMED_OUT);
    expect(getRequests()).toHaveLength(requestCount);
    await expect(chat.send('Hi', { limits: { duration: '30' } })).rejects.toThrow('a number and a unit');
  });

  test('closes waits and calls that are not idempotent, and a retry resumes the rest', async () => {
    const subAgent = createScenario([[toolUse('scan')], 'Scanned.']);
    const calls = [toolUse('pay'), toolUse('sleep', { seconds: 3600 }), toolUse('charge'), toolUse('scan')];
    const { chat, send, getRequestBodies } = createScenario([
      [serverToolUse('web_search'), ...calls, toolUse('child', { task: subAgent.chat.id })],
      [deferredResults(), text('Done.')],
    ]);
    await send(undefined, { limits: { duration: '1h' } });
    const { job } = (await waitForWaitingCalls(chat, 3)).find(({ reason }) => reason === 'agent');
    const childChat = harness.longturn.conversation(job);
    const listRuns = () => [...getRuns(chat), ...getRuns(childChat)];
    await waitUntil(listRuns).toHaveLength(3);
    expect((await chat.status()).deadline).toBeGreaterThan(Date.now());

    expect(await expireTurn(chat)).toMatchObject(TIMED_OUT);
    await waitUntil(() => listRuns().every(({ signal }) => signal.aborted)).toBe(true);
    expect(await childChat.status()).toMatchObject({ status: 'stopped', errorKind: 'limit' });
    expect((await chat.status()).waiting).toEqual([]);
    expect(await listEvents(chat, 'withdrawn')).toMatchObject([{ tool: 'pay' }]);
    await waitUntil(() => listEvents(chat, 'result')).toContainEqual(expect.objectContaining({ outcome: 'late' }));

    expect((await retryAndWait(chat, { limits: { duration: '1h' } })).text).toBe('Done.');
    expect(
      getRequestBodies()[1]
        .messages.at(-1)
        .content.map(({ content }) => content),
    ).toEqual([
      'Not run: the turn reached its time limit.',
      'The sleep ended early: the turn reached its time limit.',
      expect.stringContaining('may or may not have taken effect'),
      'resumed at 19',
      'Scanned.',
    ]);
    expect(getLastContent(subAgent.getRequestBodies()[1])).toContain('resumed at 19');
    expect(listRuns()).toHaveLength(3);
    if (inject('database') === 'sqlite')
      expect(await replay(await chat.export(), { agent })).toMatchObject({ divergence: null, text: 'Done.' });
  });

  test('the next message is answered, and a fork has its own clock', async () => {
    const { chat, send, ask } = createScenario([[toolUse('scan')], 'Next.', 'Forked.']);
    await send();
    await waitUntil(() => getRuns(chat)).toHaveLength(1);
    expect(await expireTurn(chat)).toMatchObject(TIMED_OUT);
    expect((await ask('Never mind')).text).toBe('Next.');
    const fork = await chat.fork({ at: 2, id: createId() });
    expect((await (await fork.lastTurn()).result()).text).toBe('Forked.');
  });

  test('stops a turn that waits for a Message Batch', async () => {
    const { open, opened } = createLatch();
    const { chat, send, getRequests } = createScenario([() => opened], { batch: true });
    await send();
    await waitUntil(getRequests).toHaveLength(1);
    expect(await expireTurn(chat)).toMatchObject(TIMED_OUT);
    open('Too late.');
  });
});

describe('the notice near a limit', () => {
  const step = [thinking('Next.'), toolUse('noop')];

  test('is appended once, after a deferred server call and a pause, and is lifted by a higher limit', async () => {
    const { chat, ask, getRequestBodies } = createScenario([
      ...Array(11).fill(step),
      [serverToolUse('web_search'), toolUse('noop')],
      reply([deferredResults(), serverToolUse('web_search')], { stop_reason: 'pause_turn' }),
      [deferredResults(), toolUse('noop')],
      step,
      'Done.',
    ]);
    expect((await ask(undefined, { limits: { steps: 15 } })).error.limit).toBe('steps');
    expect(await listNotices(chat)).toMatchObject([
      { step: 14, text: expect.stringContaining('only your next reply') },
    ]);
    expect((await retryAndWait(chat, { limits: { steps: 100 } })).text).toBe('Done.');
    expect(getLastContent(getRequestBodies().at(-1))).toContain('no longer applies');
    expectEachToExtendTheLast(getRequestBodies());
  });

  test("reaches a sub-agent when its parent's dollars run low", async () => {
    const costlyStep = reply(step, { usage: { input_tokens: 0, output_tokens: 42_500 } });
    const subAgent = createScenario([costlyStep, step, 'Partial.']);
    const { chat, ask } = createScenario([[toolUse('child', { task: subAgent.chat.id })], 'Done.']);
    expect((await ask(undefined, { limits: { usd: 1 } })).status).toBe('completed');
    const hasNotice = (body) => /near its limit.*\$0\.1/.test(getLastContent(body));
    expect(subAgent.getRequestBodies().map(hasNotice)).toEqual([false, true, false]);
    expect(await listNotices(chat)).toHaveLength(1);
  });
});

describe('deliverAt', () => {
  test('starts a conversation later, once for each key', async () => {
    const { chat, send, getRequests } = createScenario(['Good morning.']);
    const deliverAt = Date.now() + 500;
    const turn = await send(undefined, { deliverAt, key: 'morning' });
    await send(undefined, { deliverAt, key: 'morning' });
    const events = await collectAll(turn.events());
    expect(events.at(-1)).toMatchObject({ type: 'end', text: 'Good morning.' });
    expect(events.find(({ type }) => type === 'queued').at).toBeGreaterThanOrEqual(deliverAt);
    expect(getRequests()).toHaveLength(1);
    await expect(chat.cancelScheduledMessage('morning')).rejects.toMatchObject({ code: 'conflict' });
  });

  test('is listed in order, outlives turns, interrupts and prune, and can be cancelled', async () => {
    const context = { group: createId() };
    const { chat, send, ask } = createScenario(['Hi.'], { context });
    const deliverAt = Date.now() + HOUR_MS;
    const second = await send('Second', { deliverAt: new Date(deliverAt + 1000) });
    const first = await send('First', { deliverAt: new Date(deliverAt).toJSON(), by: 'user-1' });
    expect(await chat.status()).toMatchObject({ status: 'waiting', turns: 0 });
    await expect(chat.retry()).rejects.toThrow('has had no turn');
    expect((await ask()).text).toBe('Hi.');
    expect(await chat.interrupt()).toBe(false);
    await expectOnlyTimer(chat);
    expect(await harness.longturn.prune({ olderThan: 0, context })).toEqual({ ids: [] });
    expect(await (await chat.fork()).listScheduledMessages()).toEqual([]);
    expect(await chat.listScheduledMessages()).toMatchObject([
      { id: first.id, deliverAt, by: 'user-1', content: [{ text: 'First' }] },
      { id: second.id },
    ]);

    for (const [id, expected] of [
      [first.id, true],
      [first.id, false],
      [second.id, true],
    ])
      expect(await chat.cancelScheduledMessage(id)).toBe(expected);
    await expect(chat.cancelScheduledMessage('other')).rejects.toMatchObject({ code: 'unknown_turn' });
    expect(await first.result()).toMatchObject({ status: 'stopped', stopReason: 'cancelled' });
    expect((await collectAll(first.events())).map(({ type }) => type)).toEqual(['scheduled', 'unscheduled']);
    await waitUntilClosed(await connectTemporal(), chat);
  });

  test.each([
    ['queue', toolUse('sleep', { seconds: 3600 }), 'completed'],
    ['interrupt', toolUse('pay'), 'stopped'],
  ])('applies ifBusy: %s at its time', async (ifBusy, call, status) => {
    const { chat, send, ask } = createScenario([[call], 'Got it.']);
    const turn = await send();
    await waitForWaitingCalls(chat);
    expect((await ask('Later', { deliverAt: Date.now() + 300, ifBusy })).text).toBe('Got it.');
    expect((await turn.result()).status).toBe(status);
  });

  test('refuses an ambiguous or invalid time, and creates nothing', async () => {
    const { chat, send } = createScenario([]);
    for (const deliverAt of ['tomorrow', '2099-01-01T09:00', 60_000, new Date(NaN), Infinity, null, 1e15])
      await expect(send('Hi', { deliverAt })).rejects.toThrow('`deliverAt` must be');
    await expect(send('Hi', { deliverAt: new Date(), ifBusy: 'reject' })).rejects.toThrow('cannot be used with');
    expect(await harness.longturn.find(chat.id)).toBeFalsy();
  });
});

test('each timer takes effect after its workflow run is lost', async () => {
  const sleeping = createScenario([[toolUse('sleep', { seconds: 1.5 })], 'Awake.']);
  const scheduled = createScenario(['Delivered.']);
  const limited = createScenario([[toolUse('pay')]]);
  const loseRun = async ({ chat, send }, options) => {
    const turn = await send(undefined, options);
    await waitUntil(async () => (await chat.status()).status).not.toBe('running');
    // On a loaded machine the run may have closed already.
    await terminateRun(chat).catch(() => {});
    return turn.result();
  };
  expect(
    await Promise.all([
      loseRun(sleeping),
      loseRun(scheduled, { deliverAt: Date.now() + 1500 }),
      loseRun(limited, { limits: { duration: 1500 } }),
    ]),
  ).toMatchObject([{ text: 'Awake.' }, { text: 'Delivered.' }, TIMED_OUT]);
});
