import { connect } from 'longturn/client';
import { deferredResults, fault, reply, serverToolUse, text, thinking, toolUse } from 'longturn/testing';
import { expect, onTestFinished, test, vi } from 'vitest';
import { createJournalError } from '../../store/errors.js';
import { openJournal } from '../../store/journal.js';
import { getShownText, note, webSearch } from '../support/conversations.js';
import { collectAll, createLatch, shareHarness } from '../support/harness.js';

const shared = shareHarness({ tools: [note, webSearch] });
const { createScenario } = shared;

/** The blank `encryptionKeys` forces a separate connection, so live text arrives as it would in another process. */
async function connectSecondClient() {
  const longturn = await connect({ ...shared.settings, encryptionKeys: ' ' });
  onTestFinished(() => longturn.close());
  return longturn;
}

const LONG_TEXT = 'A reply that is long enough to come in several pieces 😀, one after another.';
const getNonTextTypes = (events) => events.map(({ type }) => type).filter((type) => type !== 'text');
const createMixedTurn = () => [
  [text(LONG_TEXT), serverToolUse('web_search', { query: 'a' }), toolUse('note')],
  [deferredResults(), text('Done.')],
];

test('a turn emits an event for each call, with its kind and state', async () => {
  const events = await collectAll((await createScenario(createMixedTurn()).send()).events());
  expect(getNonTextTypes(events).join(' ')).toBe('queued message reply call call started result reply result end');
  expect(events.filter(({ type }) => type === 'call')).toMatchObject([
    { tool: 'web_search', kind: 'server', state: 'deferred', step: 1 },
    { tool: 'note', kind: 'user-defined', state: 'requested', step: 1 },
  ]);
  expect(getShownText(events)).toEqual([LONG_TEXT, 'Done.']);
});

test('text events arrive while the reply streams, also for a client that subscribes late', async () => {
  const [streaming, textReceived] = [createLatch(), createLatch()];
  const { chat, send } = createScenario([reply(LONG_TEXT, { hold: () => (streaming.open(), textReceived.opened) })]);
  const { id } = await send();
  await streaming.opened;
  const events = [];
  for await (const event of (await connectSecondClient()).conversation(chat.id).turn(id).events()) {
    events.push(event);
    if (event.type === 'text') textReceived.open();
  }
  expect(events.find(({ type }) => type === 'text').text).not.toBe(LONG_TEXT);
  expect([getShownText(events), getNonTextTypes(events)]).toEqual([[LONG_TEXT], ['queued', 'message', 'reply', 'end']]);
});

test.each([
  ['a failed attempt', (blockedReply) => fault.drop(blockedReply)],
  [
    'a discarded reply',
    (blockedReply) =>
      reply([...blockedReply.blocks, toolUse('note')], { ...blockedReply.options, stop_reason: 'max_tokens' }),
  ],
])("a reset event separates the text of %s from the next attempt's", async (_name, injectFault) => {
  const textReceived = createLatch();
  const { send } = createScenario([injectFault(reply(LONG_TEXT, { hold: textReceived.opened })), 'Second try.']);
  const events = [];
  for await (const event of (await send()).events()) {
    events.push(event);
    if (event.type === 'text') textReceived.open();
  }
  expect(getNonTextTypes(events).filter((type) => type === 'reset')).toHaveLength(1);
  expect(getShownText(events)).toEqual(['Second try.']);
});

test('a second client can read one event at a time by cursor, without gaps or duplicates', async () => {
  const textReceived = createLatch();
  const { chat, send } = createScenario([
    fault.drop(reply('Lost words, many of them.', { hold: textReceived.opened })),
    ...createMixedTurn(),
  ]);
  const turn = (await connectSecondClient()).conversation(chat.id).turn((await send()).id);
  const events = [];
  while (events.at(-1)?.type !== 'end') {
    for await (const event of turn.events({ after: events.at(-1)?.cursor })) {
      events.push(event);
      break;
    }
    if (events.at(-1).type === 'text') textReceived.open();
  }
  const filterDurableEvents = (all) => all.filter(({ type }) => type !== 'text' && type !== 'reset');
  expect(filterDurableEvents(events)).toEqual(filterDurableEvents(await collectAll(chat.history())));
  expect(getShownText(events)).toEqual([LONG_TEXT, 'Done.']);
  expect(await collectAll(turn.events({ after: events.at(-1).cursor }))).toEqual([]);
});

test('thinking and tool input stream in order, reset with their attempt, and resume from any cursor', async () => {
  const latches = [createLatch(), createLatch()];
  const input = { text: 'x'.repeat(3000) };
  const blocks = [thinking('First.'), thinking('Second.'), text('Noting.'), toolUse('note', input)];
  const { chat, send } = createScenario([
    fault.drop(reply([thinking(LONG_TEXT)], { hold: latches[0].opened })),
    reply(blocks, { hold: latches[1].opened }),
    'Done.',
  ]);
  const turn = (await connectSecondClient()).conversation(chat.id).turn((await send()).id);
  const events = [];
  while (events.at(-1)?.type !== 'end') {
    for await (const event of turn.events({ after: events.at(-1)?.cursor })) if (events.push(event)) break;
    if (events.at(-1).type === 'thinking') latches[0].open();
    if (events.at(-1).type === 'tool_input' && events.at(-1).text) latches[1].open();
  }
  const types = events.map(({ type }) => type);
  expect(types.slice(0, types.indexOf('reset'))).toContain('thinking');
  const deltas = events.slice(types.indexOf('retrying') + 1, types.indexOf('reply'));
  const joinedText = deltas.map((event) => (event.afterBlock ? '|' : '') + event.text).join('');
  expect(`First.|Second.Noting.${JSON.stringify(input)}`.slice(0, joinedText.length)).toBe(joinedText);
  expect(deltas.at(-1)).toMatchObject({ type: 'tool_input', tool: 'note', call: events[types.indexOf('call')].call });
});

test('each cursor of a finished turn yields exactly the subsequent events', async () => {
  const turn = await createScenario(createMixedTurn()).send();
  await turn.result();
  const events = await collectAll(turn.events());
  for (const [index, { cursor }] of events.entries()) {
    expect(await collectAll(turn.events({ after: cursor }))).toEqual(events.slice(index + 1));
  }
});

test('an event stream recovers from a failed journal read', async () => {
  const journal = await openJournal({ ...shared.settings, encryptionKeys: ' ' });
  onTestFinished(() => journal.close());
  const failOnce = (method) =>
    vi.spyOn(journal, method).mockRejectedValueOnce(createJournalError('outage', 'Connection terminated'));
  const textReceived = createLatch();
  const { chat, send } = createScenario([reply(LONG_TEXT, { hold: textReceived.opened })]);
  const turn = (await connectSecondClient()).conversation(chat.id).turn((await send()).id);
  const events = [];
  for await (const event of turn.events()) {
    if (event.type === 'text' && getShownText(events).length === 0) textReceived.open(failOnce('readEntries'));
    events.push(event);
  }
  failOnce('findLastEntry');
  expect([getShownText(events), (await turn.result()).text]).toEqual([[LONG_TEXT], LONG_TEXT]);
});

test('an invalid cursor, an unknown turn, an abort and a delete each reject the wait', async () => {
  const { chat, send } = createScenario([reply('Held.', { hold: createLatch().opened })]);
  const turn = await send();
  await expect(collectAll(turn.events({ after: 'soon' }))).rejects.toMatchObject({ code: 'invalid_input' });
  await expect(chat.turn('other').result()).rejects.toMatchObject({ code: 'unknown_turn' });
  await expect(turn.result({ signal: AbortSignal.timeout(20) })).rejects.toMatchObject({ name: 'TimeoutError' });
  const rejectionAssertion = expect(turn.result()).rejects.toMatchObject({ code: 'unknown_conversation' });
  await chat.delete();
  await rejectionAssertion;
});
