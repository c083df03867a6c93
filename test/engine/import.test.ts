import { defineAgent } from 'longturn';
import { replay, toolUse } from 'longturn/testing';
import { describe, expect, test } from 'vitest';
import { getNoteInputs, note, summarizeMessages, waitForLastTurn } from '../support/conversations.js';
import { collectAll, createId, MODEL, shareHarness, waitForWaitingCalls, waitUntil } from '../support/harness.js';

const hookEvents = [];
const shared = shareHarness({
  agents: [
    defineAgent({ name: 'agent', model: MODEL, tools: [note] }),
    defineAgent({ name: 'contextual', model: MODEL, system: () => 'From the context.' }),
    defineAgent({ name: 'small', model: 'claude-haiku-4-5' }),
  ],
  worker: { onEvent: (event) => void hookEvents.push(event) },
});

const user = (content) => ({ role: 'user', content });
const assistant = (content) => ({ role: 'assistant', content });
const call = (id, name = 'note', input = {}) => ({ type: 'tool_use', id, name, input });
const result = (id, content = 'ok', fields = {}) => ({ type: 'tool_result', tool_use_id: id, content, ...fields });
const text = (value) => ({ type: 'text', text: value });
const search = (id) => ({ type: 'server_tool_use', id, name: 'web_search', input: { query: 'q' } });
const searchResult = (id) => ({ type: 'web_search_tool_result', tool_use_id: id, content: [] });
const uiAssistant = (...parts) => ({ id: 'reply', role: 'assistant', parts });
const uiTool = (toolCallId, state, fields) => ({ type: 'tool-note', toolCallId, state, input: {}, ...fields });

/** Imports a first message with the conversation's id, by which the mock API finds `responses`, and then `messages`. */
async function importScenario(messages, responses = ['Next.'], agent = 'agent') {
  const scenario = shared.createScenario(responses, { agent });
  const options = { agent, messages: [user(scenario.chat.id), ...messages] };
  await shared.longturn.importConversation(scenario.chat.id, options);
  return { ...scenario, options };
}

describe('an import', () => {
  test('runs, bills and reports nothing, and the next request starts with the history', async () => {
    const history = [
      assistant([text('Looking.'), call('toolu_1')]),
      user([result('toolu_1')]),
      assistant([search('srvtoolu_1'), searchResult('srvtoolu_1'), text('Done.')]),
    ];
    const { chat, ask, getRequestBodies } = await importScenario(history);
    expect(await chat.show()).toMatchObject({
      status: 'completed',
      text: 'Done.',
      turns: 1,
      steps: 2,
      usage: { usd: 0, input_tokens: 0 },
    });
    expect((await ask('More')).text).toBe('Next.');
    expect(getRequestBodies().map(({ messages }) => messages.slice(1, -1))).toEqual([history]);
    expect(getNoteInputs(chat)).toEqual([]);
    await waitUntil(() =>
      hookEvents.filter(({ conversation }) => conversation === chat.id).map(({ turn }) => turn),
    ).toEqual([2]);
    const notices = (await collectAll(chat.history())).filter(({ type }) => type === 'notice');
    expect(notices.map(({ topic }) => topic)).toEqual(['import']);
  });

  test.each([
    [
      'a call without a result',
      [assistant([call('a'), call('b')]), user([result('b')])],
      /No result: the conversation was imported/,
    ],
    ['a server call without a result', [assistant([search('srvtoolu_1')])], /"unavailable"/],
    [
      'a deferred server call',
      [assistant([search('x'), call('a')]), user([result('a')]), assistant([searchResult('x')])],
      /srvtoolu_x/,
    ],
    [
      'foreign and repeated call ids',
      [
        assistant([call('fn.get:0', 'my.tool')]),
        user([result('fn.get:0')]),
        assistant([call('fn.get:0')]),
        user([text('Wait'), result('fn.get:0', 'second')]),
      ],
      /"fn_get_0_1","content":"second"/,
    ],
    [
      'thinking with a foreign signature',
      [
        assistant([
          { type: 'thinking', thinking: 'Hm.', signature: 'other' },
          { type: 'redacted_thinking', data: 'x' },
          text(' '),
        ]),
      ],
      /^(?!.*thinking)/,
    ],
    ['system messages', [assistant('Hi.'), { role: 'system', content: 'Be brief.' }, user('Yes')], /Be brief/],
    [
      'MCP calls and a summary',
      [
        assistant([
          { type: 'compaction', content: 'Earlier.' },
          { type: 'mcp_tool_use', id: 'm', name: 'find', server_name: 's', input: {} },
        ]),
      ],
      /Earlier.*find.*abandoned/,
    ],
    [
      'async results',
      [
        assistant([call('a')]),
        user([result('a', 'Started', { status: 'running' })]),
        assistant('Wait.'),
        user([result('a', 'Ended', { status: 'completed' })]),
      ],
      /Ended/,
    ],
    [
      'cache breakpoints, empty content and unpaired surrogates',
      [1, 2, 3, 4, 5].flatMap((id) => [
        assistant([
          text(''),
          { ...call(`c${id}`, 'note', { '\ud800': '\\ud800' }), cache_control: { type: 'ephemeral' } },
        ]),
        user([result(`c${id}`, [], { is_error: true })]),
        assistant([]),
      ]),
      /gave no reason/,
    ],
  ])('continues after %s', async (_name, history, pattern) => {
    const { ask, getRequestBodies } = await importScenario(history);
    expect((await ask('More')).text).toBe('Next.');
    expect(JSON.stringify(getRequestBodies()[0].messages)).toMatch(pattern);
  });

  test('converts UI messages, and keeps their ids as turn ids', async () => {
    const file = (mediaType, url) => ({ type: 'file', mediaType, url });
    const { chat, ask, getRequestBodies } = await importScenario([
      uiAssistant(
        { type: 'step-start' },
        { type: 'reasoning', text: 'Hm.', providerMetadata: { openai: { itemId: 'rs_1' } } },
        uiTool('srvtoolu_1', 'output-available', { output: { rows: 2 }, providerExecuted: true }),
        uiTool('b', 'output-error', { input: undefined, errorText: 'Broken.' }),
        uiTool('c', 'output-denied', { approval: { id: 'x', approved: false, reason: 'No.' } }),
        { ...uiTool('d', 'approval-requested'), type: 'dynamic-tool', toolName: 'files/read' },
        { type: 'data-weather', data: 1 },
        { type: 'source-url', sourceId: 's', url: 'https://source.example' },
        text('Done.'),
        { type: 'steering-message', id: 'steer', parts: [text('Also')] },
        text('Also done.'),
      ),
      {
        id: 'second',
        role: 'user',
        parts: [file('text/csv', 'data:text/csv,a%2Cb'), file('audio/mp3', 'https://files.example/a.mp3')],
      },
      uiAssistant(),
    ]);
    const events = await collectAll(chat.history());
    expect(
      events.filter(({ type }) => type === 'result').map(({ outcome, block }) => [outcome, block.content]),
    ).toEqual([
      ['ran', '{"rows":2}'],
      ['ran', 'Broken.'],
      ['denied', expect.stringContaining('No.')],
      ['interrupted', expect.stringContaining('imported')],
    ]);
    expect(await shared.longturn.listFailureGroups()).toEqual([]);
    const { messages, status, byTurn } = await chat.show();
    expect([status, byTurn[1].id]).toEqual(['stopped', 'second']);
    expect(messages[1].content[0]).toMatchObject({ type: 'thinking', thinking: 'Hm.' });
    expect(messages[3].content[0].citations).toMatchObject([{ url: 'https://source.example' }]);
    expect((await ask('More')).text).toBe('Next.');
    expect(summarizeMessages(getRequestBodies()[0].messages).slice(3)).toEqual([
      'assistant: text',
      'user: text',
      'assistant: text',
      'user: document,text',
      'user: text',
    ]);
  });

  test('accepts a history that starts with a greeting', async () => {
    const chat = await shared.longturn.importConversation(createId(), {
      agent: 'agent',
      messages: [assistant('Hello.')],
    });
    expect((await waitForLastTurn(chat)).text).toBe('Hello.');
    expect(summarizeMessages((await chat.show()).messages)).toEqual(['user: text', 'assistant: text']);
  });

  test('of a history past the context window is trimmed in the next request', async () => {
    const history = Array.from({ length: 1000 }, (_, index) => [
      assistant(`Answer ${index}`),
      user('x'.repeat(1000)),
    ]).flat();
    const { chat, ask, getRequestBodies } = await importScenario([...history, assistant('Last.')], ['Next.'], 'small');
    expect((await ask('More')).text).toBe('Next.');
    for (const { rejection } of shared.api.rejections.splice(0))
      expect(JSON.stringify(rejection)).toContain('prompt is too long');
    expect(getRequestBodies().at(-1).messages.at(-2)).toEqual(assistant([text('Last.')]));
    expect((await chat.show()).messages).toHaveLength(2004);
  });

  test.each(['agent', 'contextual'])('for %s can be compacted before its first turn', async (agent) => {
    const { chat, ask, getRequestBodies } = await importScenario(
      [assistant('One.')],
      [({ messages }) => messages[0].content[0].text, 'Next.'],
      agent,
    );
    await chat.compact();
    expect((await ask('More')).text).toBe('Next.');
    expect(JSON.stringify(getRequestBodies()[0]).includes('From the context.')).toBe(agent === 'contextual');
  });

  test('can be retried, forked, rewound, exported and replayed', async () => {
    const history = [
      assistant([call('a')]),
      user([result('a')]),
      assistant('One.'),
      { ...user('Second'), id: 'second' },
    ];
    const { chat, getRequestBodies } = await importScenario(history, ['Two.', 'Forked.', [toolUse('note')], 'Again.']);
    expect((await (await chat.retry()).result()).text).toBe('Two.');
    expect((await waitForLastTurn(await chat.fork({ at: 2 }))).text).toBe('Forked.');
    const turn = await chat.rewindToTurn('second');
    await chat.approve((await waitForWaitingCalls(chat))[0]);
    await turn.result();
    expect(getRequestBodies()[2]).toEqual(getRequestBodies()[0]);
    expect(await replay(await chat.export(), { agent: shared.agents })).toMatchObject({
      text: 'Again.',
      divergence: null,
    });
  });

  test('takes effect once, and conflicts with any other conversation under its id', async () => {
    const { longturn } = shared;
    const { chat, ask, options } = await importScenario([assistant('One.')]);
    await ask('More');
    const before = await chat.export();
    const reformatted = [{ content: [text(chat.id)], role: 'user', createdAt: 1 }, assistant('One.')];
    expect((await longturn.importConversation(chat.id, { ...options, messages: reformatted })).isNew).toBe(false);
    for (const change of [{ messages: [user('Other')] }, { agent: 'small' }, { context: { tenant: 'other' } }])
      await expect(longturn.importConversation(chat.id, { ...options, ...change })).rejects.toMatchObject({
        code: 'conflict',
      });
    expect(await chat.export()).toEqual(before);
    await expect(longturn.importConversation((await chat.fork()).id, options)).rejects.toThrow('was not imported');

    const id = createId();
    const imports = await Promise.all([1, 2, 3].map(() => longturn.importConversation(id, options)));
    expect(imports.filter(({ isNew }) => isNew)).toHaveLength(1);
  });

  test.each([
    ['messages: expected an array', 'text'],
    ['messages: expected at least one', []],
    ['messages[1]: expected object', [user('Hi'), null]],
    ['messages[1].role', [user('Hi'), { role: 'tool', content: 'x' }]],
    ['messages[1].content: expected a string or', [user('Hi'), assistant(5)]],
    ['messages[1].tool_calls', [user('Hi'), { ...assistant('x'), tool_calls: [] }]],
    ['messages[0]: it is blank', [user(' ')]],
    ['messages[0]: an image must be', [user([{ type: 'image', source: { type: 'base64', data: 'AAAA' } }])]],
    ['messages[0].content[1]: this block of type "tool_use"', [user([text('Hi'), call('a')])]],
    ['messages[1].content[0].input', [user('Hi'), assistant([call('a', 'note', 'text')])]],
    ['messages[1].content[0]: an assistant message cannot', [user('Hi'), assistant([result('a')])]],
    ['messages[1]: two of its calls', [user('Hi'), assistant([call('a'), call('a')])]],
    [
      'messages[2].content[1]: this result is for "a"',
      [user('Hi'), assistant([call('a')]), user([result('a'), result('a')])],
    ],
    ['messages[1]: its block of type', [user('Hi'), assistant([searchResult('x')])]],
    [
      'messages[2]: only tool results',
      [user('Hi'), assistant([search('x')]), user('Stop'), assistant([searchResult('x')])],
    ],
    ['messages[1].parts[0].state', [user('Hi'), uiAssistant(uiTool('a', 'done'))]],
    ['messages[1].parts[0]: an assistant message cannot', [user('Hi'), uiAssistant({ type: 'video' })]],
    ['messages[0]: it must be JSON', [{ ...user('Hi'), id: 1n }]],
    ['messages[50000]: a history can have at most', Array(50_001).fill(user('Hi'))],
  ])('is refused with "%s"', async (message, messages) => {
    const id = createId();
    await expect(shared.longturn.importConversation(id, { agent: 'agent', messages })).rejects.toMatchObject({
      code: 'invalid_input',
      message: expect.stringContaining(message),
    });
    expect(await shared.longturn.find(id)).toBeUndefined();
  });
});
