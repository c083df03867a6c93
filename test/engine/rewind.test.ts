import { agentTool, defineAgent, defineTool } from 'longturn';
import { compaction, deferredResults, reply, serverToolUse, text, thinking, toolUse } from 'longturn/testing';
import { describe, expect, test } from 'vitest';
import { codeExecution, getNoteInputs, note, pay, waitForLastTurn, webSearch } from '../support/conversations.js';
import { collectAll, createLatch, MODEL, shareHarness, waitForWaitingCalls, waitUntil } from '../support/harness.js';

const read = defineTool({ name: 'read', readOnly: true, run: () => 'as read' });
const helper = defineAgent({ name: 'helper', model: MODEL, tools: [note, pay] });
const tools = [note, pay, read, webSearch, codeExecution, agentTool(helper, { readOnly: true })];
const shared = shareHarness({ agents: [defineAgent({ name: 'agent', model: MODEL, tools }), helper] });
const { createScenario } = shared;

const getTexts = ({ messages }) => messages.flatMap(({ content }) => content.flatMap((block) => block.text ?? []));
const rewindAndWait = async (chat, turnId, options) => (await chat.rewindToTurn(turnId, options)).result();

describe('a rewind', () => {
  test("sends the turn's request again, and keeps the later turns in the journal and in the usage", async () => {
    const responses = [[thinking('a'), text('One.')], [thinking('b'), toolUse('read')], 'Two.', 'Three.', 'Again.'];
    const { chat, ask, getRequestBodies } = createScenario(responses);
    await ask();
    await ask('Second', { key: 'second', by: 'author-1' });
    await ask('Third');
    const before = await chat.export();
    const { usage } = await chat.status();

    const turn = await chat.rewindToTurn('second');
    const result = await turn.result();
    expect(result).toMatchObject({ id: chat.id, status: 'completed', text: 'Again.' });
    expect(getRequestBodies().at(-1)).toEqual(getRequestBodies()[1]);
    expect((await chat.export()).entries.slice(0, before.entries.length)).toEqual(before.entries);
    const detail = await chat.show();
    expect(getTexts(detail)).toEqual([chat.id, 'One.', 'Second', 'Again.']);
    expect(detail.usage.usd).toBeCloseTo(usage.usd + result.usage.usd, 9);
    expect(detail.byTurn.map(({ turn, setAside }) => [turn, setAside])).toEqual([
      [1, undefined],
      [2, true],
      [3, true],
      [4, undefined],
    ]);
    const events = await collectAll(chat.history());
    expect(events.filter(({ type }) => type === 'rewind')).toMatchObject([
      { fromTurn: 2, messages: [{ id: turn.id, replaces: 'second' }] },
    ]);
    expect(events.findLast(({ type }) => type === 'message')).toMatchObject({ id: turn.id, turn: 4, by: 'author-1' });
    expect((await chat.turn('second').result()).text).toBe('Two.');
  });

  test('can be repeated, and refuses a turn whose predecessor is set aside', async () => {
    const { chat, ask, getRequestBodies } = createScenario(['1', '2', '3', '4', '5', '6', '7']);
    await ask(undefined, { key: 'first' });
    await ask('B', { key: 'second' });
    await rewindAndWait(chat, 'second', { message: 'B2', key: 'edit' });
    await ask('C', { key: 'third' });
    await rewindAndWait(chat, 'third');
    expect(getTexts(getRequestBodies().at(-1))).toEqual([chat.id, '1', 'B2', '3', 'C']);
    await rewindAndWait(chat, 'second');
    expect(getTexts(getRequestBodies().at(-1))).toEqual([chat.id, '1', 'B']);
    await expect(chat.rewindToTurn('third')).rejects.toMatchObject({ code: 'conflict' });
    await rewindAndWait(chat, 'first');
    expect(getTexts(await chat.show())).toEqual([chat.id, '7']);
  });

  test('takes effect once for each key, and changes nothing on invalid input', async () => {
    const { chat, ask } = createScenario(['One.', 'Two.']);
    await ask(undefined, { key: 'first' });
    const results = await Promise.all([1, 2].map(() => rewindAndWait(chat, 'first', { key: 'again' })));
    expect(results.map((result) => result.text)).toEqual(['Two.', 'Two.']);
    const before = await chat.export();
    for (const [turnId, options, code] of [
      ['missing', {}, 'unknown_turn'],
      [1, {}, 'invalid_input'],
      ['again', { message: ' ' }, 'invalid_input'],
      ['again', { gate: 'no' }, 'invalid_input'],
      ['again', { key: 'first' }, 'conflict'],
    ])
      await expect(chat.rewindToTurn(turnId, options)).rejects.toMatchObject({ code });
    expect(await chat.export()).toEqual(before);
  });

  test("aborts the reply in flight, sets queued messages aside, and repeats the turn's earlier messages", async () => {
    const latch = createLatch();
    const { chat, send, getRequestBodies } = createScenario([() => latch.opened, 'Edited.']);
    await send();
    await waitUntil(() => getRequestBodies().length).toBe(1);
    await send('Steer', { key: 'steer' });
    const queued = await send('Later');
    expect((await rewindAndWait(chat, 'steer', { message: 'Steer again' })).text).toBe('Edited.');
    latch.open('Stale.');
    expect((await queued.result()).stopReason).toBe('interrupted');
    expect(getTexts(await chat.show())).toEqual([chat.id, 'Steer again', 'Edited.']);
  });

  test("withdraws open approvals, including a sub-agent's, and drops deferred server calls", async () => {
    const { chat, send, getRequestBodies } = createScenario([
      ({ messages }) => [
        serverToolUse('web_search'),
        toolUse('pay'),
        toolUse('helper', { task: messages[0].content[0].text }),
      ],
      [toolUse('pay')],
      'Again.',
    ]);
    const turn = await send();
    const listApprovals = () => shared.longturn.approvals({ conversation: chat.id });
    await waitUntil(async () => (await listApprovals()).length).toBe(2);
    const [approval] = await listApprovals();
    expect((await rewindAndWait(chat, turn.id)).text).toBe('Again.');
    expect(await listApprovals()).toEqual([]);
    await expect(chat.approve(approval)).rejects.toMatchObject({ code: 'already_decided' });
    expect(getRequestBodies().at(-1)).toEqual(getRequestBodies()[0]);
  });

  test('abandons a server call that the turn had finished for the previous one', async () => {
    const { chat, ask, getRequestBodies } = createScenario([
      [serverToolUse('web_search'), toolUse('read')],
      [deferredResults('found'), text('One.')],
      'Two.',
      'Again.',
    ]);
    await ask(undefined, { limits: { steps: 1 } });
    await ask('Second', { key: 'second' });
    expect((await rewindAndWait(chat, 'second')).text).toBe('Again.');
    expect(JSON.stringify(getRequestBodies().at(-1).messages)).toContain('"error_code":"unavailable"');
  });

  test.each(['on demand', 'automatic'])(
    'restores the history before a compaction (%s), and keeps an earlier one',
    async (kind) => {
      const isOnDemand = kind === 'on demand';
      const { chat, ask, getRequestBodies } = createScenario([
        'One.',
        ...(isOnDemand ? ['Two.', () => chat.id] : [() => [compaction(chat.id), text('Two.')]]),
        'Three.',
        'Three again.',
        'Two again.',
      ]);
      await ask();
      await ask('Second', { key: 'second' });
      if (isOnDemand) await chat.compact();
      await ask('Third', { key: 'third' });
      await rewindAndWait(chat, 'third');
      expect(getRequestBodies().at(-1)).toEqual(getRequestBodies().at(-2));
      await rewindAndWait(chat, 'second');
      expect(getRequestBodies().at(-1)).toEqual(getRequestBodies()[1]);
    },
  );

  test('undoes the repair after a refusal that is set aside', async () => {
    const { chat, ask, getRequestBodies } = createScenario([
      'One.',
      reply([], { stop_reason: 'refusal' }),
      'Three.',
      'Again.',
      'Edited.',
    ]);
    await ask();
    await ask('Refused', { key: 'second' });
    await ask('Third', { key: 'third' });
    await rewindAndWait(chat, 'third');
    expect(getRequestBodies().at(-1)).toEqual(getRequestBodies().at(-2));
    await rewindAndWait(chat, 'second', { message: 'Edit' });
    expect(getTexts(getRequestBodies().at(-1))).toEqual([chat.id, 'One.', 'Edit']);
  });

  test('keeps the current definition, under which earlier thinking has no valid signature', async () => {
    const { chat, ask, getRequestBodies } = createScenario([
      [thinking('a'), text('One.')],
      'Two.',
      () => chat.id,
      'Forked.',
      'Again.',
    ]);
    await ask();
    await ask('Second', { key: 'second' });
    await chat.compact();
    const fork = await chat.fork({ agent: 'helper', message: 'Third' });
    await waitForLastTurn(fork);
    expect((await rewindAndWait(fork, 'second')).text).toBe('Again.');
    expect(
      getRequestBodies()
        .at(-1)
        .tools.map(({ name }) => name),
    ).toEqual(['note', 'pay']);
  });

  test('keeps the container only if no turn that is set aside has used it', async () => {
    const runCode = [serverToolUse('code_execution'), deferredResults('1'), text('Ran.')];
    const { chat, ask, getRequestBodies } = createScenario([runCode, 'Two.', runCode, 'Again.']);
    await ask();
    await ask('Second', { key: 'second' });
    await rewindAndWait(chat, 'second');
    expect(getRequestBodies().at(-1).container).toBeDefined();
    await rewindAndWait(chat, 'second');
    expect(getRequestBodies().at(-1).container).toBeUndefined();
  });

  test('is inherited by a fork at a later step, and a fork at a step that is set aside has the old turns', async () => {
    const { chat, ask, getRequestBodies } = createScenario([
      '1',
      [toolUse('read', {}, { id: 'toolu_old' })],
      '2',
      '3',
      '4',
      '5',
      '6',
    ]);
    await ask();
    await ask('B', { key: 'second' });
    await rewindAndWait(chat, 'second', { message: 'B2' });
    await waitForLastTurn(await chat.fork({ message: 'C' }));
    expect(getTexts(getRequestBodies().at(-1))).toEqual([chat.id, '1', 'B2', '3', 'C']);
    await waitForLastTurn(await chat.fork({ at: 4, message: 'B3' }));
    expect(getTexts(getRequestBodies().at(-1))).toEqual([chat.id, '1', 'B3']);
    await waitForLastTurn(await chat.fork({ at: 3 }));
    expect(getRequestBodies().at(-1)).toEqual(getRequestBodies()[2]);
    await expect(chat.fork({ results: { toolu_old: 'other' } })).rejects.toMatchObject({ code: 'unknown_call' });
  });
});

describe('after a rewind', () => {
  test('each call that is not read-only needs approval, even if its tool was approved for the conversation', async () => {
    const { chat, send } = createScenario([
      [toolUse('pay'), toolUse('note')],
      'One.',
      [toolUse('read'), toolUse('pay'), toolUse('note')],
      'Again.',
      [toolUse('note')],
    ]);
    const first = await send();
    await waitUntil(async () => (await chat.status()).waiting.length).toBe(1);
    await chat.approve((await chat.status()).waiting[0], { always: true });
    await first.result();
    const turn = await chat.rewindToTurn(first.id);
    const calls = await waitForWaitingCalls(chat, 2);
    expect(calls.map(({ tool }) => tool).sort()).toEqual(['note', 'pay']);
    for (const call of calls) await chat.deny(call);
    await turn.result();
    await send('Next');
    await waitForWaitingCalls(chat);
    expect(getNoteInputs(chat)).toHaveLength(1);
  });

  test('the gate ends with the new turn if no call was set aside, and `gate: false` lifts it', async () => {
    const { chat, ask } = createScenario([
      'One.',
      [toolUse('note')],
      'Again.',
      [toolUse('note')],
      'Two.',
      [toolUse('note')],
      'Two again.',
    ]);
    await ask(undefined, { key: 'first' });
    const turn = await chat.rewindToTurn('first');
    await chat.deny((await waitForWaitingCalls(chat))[0]);
    await turn.result();
    await ask('Second', { key: 'second' });
    await rewindAndWait(chat, 'second', { gate: false });
    expect(getNoteInputs(chat)).toHaveLength(2);
  });
});
