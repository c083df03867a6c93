import { Chat } from '@ai-sdk/react';
import {
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses as hasApprovalResponses,
  lastAssistantMessageIsCompleteWithToolCalls as hasToolOutputs,
  validateUIMessages,
} from 'ai';
import { agentTool, defineAgent, defineTool } from 'longturn';
import { createHandler } from 'longturn/http';
import { deferredResults, fault, reply, serverResult, serverToolUse, text, thinking, toolUse } from 'longturn/testing';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { z } from 'zod';
import { readChatRequest } from '../../http/chat/request.js';
import { webSearch } from '../support/conversations.js';
import { collectAll, createLatch, MODEL, shareHarness, waitForWaitingCalls, waitUntil } from '../support/harness.js';
import { createPostInit } from './support.js';

const PIXEL_PNG = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==';
const LONG_TEXT = 'A reply that is long enough to arrive in several deltas 😀, one after another, up to its end.';
const CUSTOMER = { can: ['read', 'send'] };
const DECIDER = { can: ['read', 'send', 'decide'] };

const refunds = [];
let shipLatch;
const refund = defineTool({
  name: 'refund',
  input: z.object({ cents: z.number() }),
  approval: true,
  run: ({ cents }, { conversation }) => (refunds.push({ conversation, cents }), { refunded: cents }),
});
const locate = defineTool({ name: 'locate', input: { type: 'object' } });
const clerk = defineAgent({ name: 'clerk', model: MODEL, tools: [refund, locate] });
const shared = shareHarness({
  tools: [
    refund,
    locate,
    webSearch,
    { type: 'code_execution_20260120', name: 'code_execution' },
    agentTool(clerk),
    defineTool({ name: 'lookup', input: { type: 'object' }, readOnly: true, run: () => ({ isShipped: true }) }),
    defineTool({ name: 'ship', run: () => shipLatch.opened }),
    defineTool({
      name: 'wire',
      input: z.object({ cents: z.number() }),
      approval: { role: 'finance', quorum: 2, summary: () => 'Wire the money' },
      run: () => 'Wired.',
    }),
  ],
});
const { createScenario } = shared;

const getRefunds = ({ id }) => refunds.filter(({ conversation }) => conversation === id).map(({ cents }) => cents);
const toJson = (value) => JSON.parse(JSON.stringify(value));
const getText = ({ parts }) => parts.map((part) => (part.type === 'text' ? part.text : '')).join('');

/** Creates the SDK's own client for a conversation, as a page does when it loads. */
async function openPage({ id }, grant, { handlerOptions, ...chatOptions } = {}) {
  const access = { by: 'user-1', scope: 'all', can: 'all', agents: 'all', ...grant };
  const handler = createHandler({ longturn: shared.longturn, authorize: () => access, ...handlerOptions });
  const postedBodies = [];
  const request = (path, init) => handler(new Request(`http://app.test${path}`, init));
  const fetch = (path, init) => (init.body && postedBodies.push(JSON.parse(init.body)), request(path, init));
  const readHistory = async () => (await request(`/chat/${id}`)).json();
  const history = await readHistory();
  const finishReasons = [];
  const client = new Chat({
    id,
    messages: history.error ? [] : history,
    transport: new DefaultChatTransport({ api: '/chat', body: { agent: 'agent' }, fetch }),
    sendAutomaticallyWhen: (state) => hasApprovalResponses(state) || hasToolOutputs(state),
    onFinish: ({ finishReason }) => finishReasons.push(finishReason),
    ...chatOptions,
  });
  onTestFinished(() => client.stop());
  const findPart = (type) => client.lastMessage?.parts.findLast((part) => part.type === type);
  return {
    client,
    request,
    postedBodies,
    finishReasons,
    readHistory,
    findPart,
    post: (body) => request('/chat', createPostInit(body)),
    stop: () => request(`/chat/${id}/stop`, createPostInit({})),
    send: (message = id) => client.sendMessage({ text: message }),
    respond: (type, response = { approved: true }) =>
      client.addToolApprovalResponse({ id: findPart(type).approval.id, ...response }),
    waitForText: (expectedText) =>
      waitUntil(() => getText(client.lastMessage ?? { parts: [] })).toContain(expectedText),
    waitForStreams: (streamCount) => waitUntil(() => finishReasons.length).toBe(streamCount),
    async expectSameAfterReload() {
      const messages = await readHistory();
      expect(toJson(client.messages)).toEqual(messages);
      await validateUIMessages({ messages });
    },
  };
}

describe('streaming', () => {
  const search = serverToolUse('web_search', { query: 'parcel' });
  const citation = {
    type: 'web_search_result_location',
    url: 'https://example.com/parcel',
    title: 'Parcels',
    encrypted_index: 'x',
    cited_text: 'Two days.',
  };
  const createScript = (options) => [
    reply(
      [
        thinking('First the carrier.'),
        text('Searching.'),
        search,
        serverResult(search, 'Two days.'),
        text('It takes '),
        text('two days.', { citations: [citation] }),
        toolUse('lookup', { order: 17 }),
      ],
      options,
    ),
    'It has shipped.',
  ];

  test.each([
    ['after its commit', {}],
    ['as deltas', { chunkSize: 5, chunkDelayMs: 10 }],
  ])('a reply that arrives %s has the parts that the history has', async (_name, options) => {
    const { chat } = createScenario(createScript(options));
    const page = await openPage(chat);
    await page.send();
    expect(page.client.lastMessage.parts).toMatchObject([
      { type: 'step-start' },
      { type: 'reasoning', text: 'First the carrier.', state: 'done' },
      { type: 'text', text: 'Searching.' },
      { type: 'tool-web_search', state: 'output-available', input: { query: 'parcel' } },
      { text: 'It takes two days.', citations: [{ startIndex: 9, endIndex: 18, citedText: 'Two days.' }] },
      { type: 'tool-lookup', state: 'output-available', input: { order: 17 }, output: { isShipped: true } },
      { type: 'source-url', url: citation.url, title: 'Parcels' },
      { type: 'step-start' },
      { type: 'text', text: 'It has shipped.', state: 'done' },
    ]);
    expect([page.finishReasons, page.client.lastMessage.metadata.status]).toEqual([['stop'], 'completed']);
    await page.expectSameAfterReload();
    expect((await page.request(`/chat/${chat.id}/stream`)).status).toBe(204);
  });

  test('without `inspect`, it has text, sources and the states of calls, each sent once', async () => {
    const { chat } = createScenario(createScript({ chunkSize: 5, chunkDelayMs: 10 }));
    const page = await openPage(chat, CUSTOMER);
    const message = { id: 'message-1', role: 'user', parts: [{ type: 'text', text: chat.id }] };
    const body = await (await page.post({ id: chat.id, agent: 'agent', messages: [message] })).text();
    const chunks = Array.from(body.matchAll(/^data: (\{.*)/gm), ([, json]) => JSON.parse(json));
    expect(chunks.map(({ delta }) => delta ?? '').join('')).toBe('Searching.It takes two days.It has shipped.');
    expect(body).toContain(citation.url);
    expect(body).not.toMatch(/reset-step|First the carrier|Two days|isShipped|"query"|"order"/);
  });

  test('a file that code execution returns is a part, whose URL `read` can download', async () => {
    const call = serverToolUse('bash_code_execution', { command: 'plot' });
    const content = [{ type: 'bash_code_execution_output', file_id: shared.api.addFile('chart.png', 'image') }];
    const result = { type: 'bash_code_execution_result', stdout: '', stderr: '', return_code: 0, content };
    const { chat } = createScenario([[call, serverResult(call, result), text('Here is the chart.')]]);
    const page = await openPage(chat, CUSTOMER);
    await page.send();
    const { mediaType, filename, url } = page.findPart('file');
    expect([mediaType, filename, await (await page.request(url)).text()]).toEqual(['image/png', 'chart.png', 'image']);
    await page.expectSameAfterReload();
    await chat.writeFile('outputs/private.txt', 'Private.');
    expect((await page.request(`/chat/${chat.id}/files/outputs%2Fprivate.txt`)).status).toBe(404);
    const mountedPage = await openPage(await chat.fork(), CUSTOMER, { handlerOptions: { basePath: '/api' } });
    const [, { parts }] = await (await mountedPage.request(`/api/chat/${mountedPage.client.id}`)).json();
    expect(await (await mountedPage.request(parts.at(-1).url)).text()).toBe('image');
  });

  test('thinking and tool input arrive before the reply is committed, also for a page that loads late', async () => {
    const latch = createLatch();
    const input = { note: 'x'.repeat(400) };
    const blocks = [thinking('Let me look.'), toolUse('lookup', input)];
    const { chat } = createScenario([reply(blocks, { hold: latch.opened }), 'Done.']);
    const firstPage = await openPage(chat);
    void firstPage.send();
    await waitUntil(() => firstPage.findPart('tool-lookup')?.input?.note).toContain('xxx');
    const page = await openPage(chat);
    const resumption = page.client.resumeStream();
    await waitUntil(() => page.findPart('tool-lookup')?.input?.note).toContain('xxx');
    expect(page.client.lastMessage.parts).toMatchObject([
      {},
      { text: 'Let me look.', state: 'done' },
      { state: 'input-streaming' },
    ]);
    latch.open();
    await Promise.all([resumption, firstPage.waitForStreams(1)]);
    await page.expectSameAfterReload();
    await firstPage.expectSameAfterReload();
  });

  test('a dropped attempt resets its step, and a disconnect stops nothing', async () => {
    const [dropLatch, endLatch] = [createLatch(), createLatch()];
    const { chat } = createScenario([
      [text('Looking. '), toolUse('lookup')],
      fault.drop(reply('A false start that is cut off before its end.', { hold: dropLatch.opened })),
      reply(LONG_TEXT, { hold: endLatch.opened }),
    ]);
    const firstPage = await openPage(chat, CUSTOMER);
    void firstPage.send();
    await firstPage.waitForText('A false start');
    dropLatch.open();
    await firstPage.waitForText('Looking. A reply that');
    await firstPage.client.stop();

    const page = await openPage(chat, CUSTOMER);
    const resumption = page.client.resumeStream();
    await page.waitForText('Looking. A reply that');
    endLatch.open();
    await resumption;
    expect(page.client.messages.map(getText)).toEqual([chat.id, `Looking. ${LONG_TEXT}`]);
    await page.expectSameAfterReload();
  });

  test('a message that joins a running turn gets its own reply', async () => {
    shipLatch = createLatch();
    const { chat } = createScenario([[toolUse('ship')], 'Shipped, by air.']);
    const firstPage = await openPage(chat);
    void firstPage.send();
    await waitUntil(() => firstPage.findPart('tool-ship')?.state).toBe('input-available');
    const secondPage = await openPage(chat);
    void secondPage.send('By air.');
    await waitUntil(async () => (await chat.status()).queued.length).toBe(1);
    const page = await openPage(chat);
    const resumption = page.client.resumeStream();
    await waitUntil(() => page.client.status).not.toBe('ready');
    shipLatch.open('Shipped.');
    await Promise.all([resumption, firstPage.waitForStreams(1), secondPage.waitForStreams(1)]);
    expect([firstPage.client.lastMessage.metadata.status, ...firstPage.finishReasons]).toEqual(['continued', 'other']);
    expect(secondPage.client.messages.map(getText)).toEqual([chat.id, '', 'By air.', 'Shipped, by air.']);
    await page.expectSameAfterReload();
  });

  test('a stream ends with an error when `authorize` no longer gives its grant', async () => {
    const { chat } = createScenario([reply(LONG_TEXT, { hold: createLatch().opened })]);
    let grant = { by: 'user-1', scope: 'all', can: 'all', agents: 'all' };
    const page = await openPage(chat, {}, { handlerOptions: { authorize: () => grant } });
    const timers = vi.spyOn(globalThis, 'setInterval');
    onTestFinished(() => (timers.mockRestore(), chat.interrupt()));
    const sending = page.send();
    await page.waitForText('A reply that');
    const [checkGrant] = timers.mock.calls.findLast(([, delayMs]) => delayMs === 600_000);
    await checkGrant();
    expect(page.client.status).toBe('streaming');
    grant = undefined;
    await Promise.all([checkGrant(), sending]);
    expect(page.client.error.message).toBe('The grant has changed.');
  });
});

describe('a turn that does not complete', () => {
  test('stop drops the uncommitted text, and ends the stream as interrupted', async () => {
    const { chat } = createScenario([[toolUse('lookup')], reply(LONG_TEXT, { hold: createLatch().opened })]);
    const page = await openPage(chat, CUSTOMER);
    const sending = page.send();
    await page.waitForText('A reply that');
    expect(await (await page.stop()).json()).toEqual({ interrupted: true });
    await sending;
    expect([page.finishReasons, page.client.lastMessage.metadata.status]).toEqual([['interrupted'], 'stopped']);
    await page.expectSameAfterReload();
  });

  test('stop takes no body or any JSON body, and refuses what another site can send', async () => {
    const { chat, ask } = createScenario(['Hello.']);
    await ask();
    const { request } = await openPage(chat, CUSTOMER);
    for (const [expectedStatus, init] of [
      [200, {}],
      [200, { headers: { origin: 'http://app.test', 'sec-fetch-site': 'same-origin' } }],
      [200, createPostInit({ assistantMessage: { id: 'message-1:reply' } })],
      [415, { headers: { origin: 'http://other.test' } }],
      [415, { headers: { 'sec-fetch-site': 'same-site' } }],
      [415, { body: new URLSearchParams() }],
    ])
      expect((await request(`/chat/${chat.id}/stop`, { method: 'POST', ...init })).status).toBe(expectedStatus);
  });

  test.each([
    ['failed', 'error', fault.status(422, { message: 'Private detail.' }), 'The turn failed (invalid_request).'],
    ['stopped', 'content-filter', reply('No.', { stop_reason: 'refusal' }), 'The turn stopped (refusal).'],
  ])('one that has %s is an error, until a retry completes it', async (status, finishReason, answer, message) => {
    const { chat } = createScenario([answer, 'Done.']);
    const page = await openPage(chat, CUSTOMER);
    await page.send();
    expect([page.client.error.message, page.finishReasons]).toEqual([message, [finishReason]]);
    expect(page.client.lastMessage.metadata).toMatchObject({ status, error: { message } });
    await page.expectSameAfterReload();
    await (await chat.retry()).result();
    expect((await page.readHistory())[1]).toMatchObject({ metadata: { status: 'completed', error: null } });
  });
});

describe('decisions', () => {
  const createRefundCall = (cents = 100) => toolUse('refund', { cents });

  test.each([
    ['`inspect`', {}],
    ['only `decide`', DECIDER],
  ])('with %s, neither a deferred call nor a running one blocks an approval', async (_name, grant) => {
    shipLatch = createLatch();
    const { chat } = createScenario([
      [text('One moment.'), serverToolUse('web_search', { query: 'a' }), createRefundCall(), toolUse('ship')],
      [deferredResults('Found.'), text(' Done.')],
    ]);
    const page = await openPage(chat, grant, { sendAutomaticallyWhen: hasApprovalResponses });
    await page.send();
    expect(page.findPart('tool-refund')).toMatchObject({ state: 'approval-requested', input: { cents: 100 } });
    await page.expectSameAfterReload();
    await page.respond('tool-refund');
    await waitUntil(() => page.findPart('tool-refund').state).toBe('output-available');
    expect(page.findPart('tool-ship').state).toBe('input-available');
    shipLatch.open('Shipped.');
    await page.waitForStreams(2);
    expect([getText(page.client.lastMessage), page.finishReasons]).toEqual([
      'One moment. Done.',
      ['tool-calls', 'stop'],
    ]);
    await page.expectSameAfterReload();
    await (await page.post(page.postedBodies[1])).text();
    expect(getRefunds(chat)).toEqual([100]);
  });

  test('a denial after a reload tells the model its reason', async () => {
    const { chat, getRequestBodies } = createScenario([[createRefundCall()], 'Understood.']);
    await (await openPage(chat)).send();
    const page = await openPage(chat);
    await page.client.resumeStream();
    await page.respond('tool-refund', { approved: false, reason: 'Too much.' });
    await page.waitForStreams(2);
    expect(page.findPart('tool-refund').state).toBe('output-denied');
    expect(JSON.stringify(getRequestBodies()[1].messages)).toContain('Too much.');
    expect(getRefunds(chat)).toEqual([]);
    await page.expectSameAfterReload();
  });

  test('without `decide`, a response is a 403, and a resumed stream waits for the approver', async () => {
    const { chat } = createScenario([[createRefundCall()], 'Refunded.']);
    const page = await openPage(chat, CUSTOMER);
    await page.send();
    expect(page.findPart('tool-refund')).toMatchObject({ state: 'approval-requested' });
    await page.respond('tool-refund');
    await page.waitForStreams(2);
    expect([page.client.error.statusCode, getRefunds(chat)]).toEqual([403, []]);
    const resumption = page.client.resumeStream();
    await waitUntil(() => page.findPart('tool-refund')?.state).toBe('approval-requested');
    await chat.approve((await waitForWaitingCalls(chat))[0]);
    await resumption;
    expect(getText(page.client.lastMessage)).toBe('Refunded.');
    await page.expectSameAfterReload();
  });

  test('roles, authorship, the quorum and the shown input are checked', async () => {
    const { chat } = createScenario([[toolUse('wire', { cents: 100 })], 'Wired.']);
    await (await openPage(chat)).send();
    const openAs = (by, roles = ['finance']) => openPage(chat, { can: ['read', 'decide'], by, roles });
    const approve = async (page) => {
      const streamCount = page.finishReasons.length;
      await page.respond('tool-wire');
      await page.waitForStreams(streamCount + 1);
    };
    for (const page of [await openAs('user-2', []), await openAs('user-1')]) {
      await approve(page);
      expect(page.client.error.statusCode).toBe(403);
    }

    const page = await openAs('approver-1');
    await approve(page);
    await approve(page);
    expect(page.findPart('tool-wire')).toMatchObject({
      state: 'approval-requested',
      approval: { requestReason: 'Wire the money', descriptor: { quorum: 2, approvedBy: ['approver-1'] } },
    });
    await page.expectSameAfterReload();

    const stalePage = await openAs('approver-2');
    const [call] = await waitForWaitingCalls(chat);
    await chat.approve(call, { by: 'approver-3', roles: ['finance'], input: { cents: 999 } });
    await waitUntil(async () => (await chat.status()).waiting[0]?.input).toEqual({ cents: 999 });
    await approve(stalePage);
    expect(stalePage.findPart('tool-wire')).toMatchObject({ state: 'approval-requested', input: { cents: 999 } });
    await approve(stalePage);
    expect(getText(stalePage.client.lastMessage)).toBe('Wired.');
    await stalePage.expectSameAfterReload();
  });

  test('`onToolCall` runs once, only for a tool with no `run`, and `addToolOutput` answers it', async () => {
    const { chat, getRequestBodies } = createScenario([
      [toolUse('lookup'), toolUse('locate', { precision: 'city' }), createRefundCall()],
      'You are in Lisbon.',
    ]);
    const onToolCall = vi.fn(({ toolCall: { toolCallId } }) => {
      void page.client.addToolOutput({ tool: 'locate', toolCallId, output: { city: 'Lisbon' } });
    });
    const page = await openPage(chat, DECIDER, { onToolCall });
    await page.send();
    await page.respond('tool-refund');
    await waitUntil(() => page.finishReasons.at(-1)).toBe('stop');
    expect(onToolCall.mock.calls).toMatchObject([[{ toolCall: { toolName: 'locate', input: { precision: 'city' } } }]]);
    expect(getRequestBodies()[1].messages.at(-1).content[1].content).toBe('{"city":"Lisbon"}');
    await page.expectSameAfterReload();
  });

  test("a sub-agent's waits are parts of its parent's message while they are open", async () => {
    const { chat: task } = createScenario([[createRefundCall(7)], [toolUse('locate')], 'Settled.']);
    const { chat } = createScenario([[toolUse('clerk', { task: task.id })], 'Done.']);
    const page = await openPage(chat, DECIDER);
    await page.send();
    expect(page.findPart('tool-refund')).toMatchObject({ state: 'approval-requested', input: { cents: 7 } });
    await page.expectSameAfterReload();
    expect(JSON.stringify(await (await openPage(chat, CUSTOMER)).readHistory())).not.toContain('refund');
    await page.respond('tool-refund');
    await page.waitForStreams(2);
    const { toolCallId } = page.findPart('tool-locate');
    await page.client.addToolOutput({ tool: 'locate', toolCallId, state: 'output-error', errorText: 'No signal.' });
    await page.waitForStreams(3);
    expect([getText(page.client.lastMessage), refunds.at(-1).cents]).toEqual(['Done.', 7]);
    await page.expectSameAfterReload();
  });

  test("a message withdraws an approval that waits for its sender, and queues behind anyone else's", async () => {
    const { chat } = createScenario([[createRefundCall()], 'No refund, then.']);
    await (await openPage(chat)).send();
    const customerPage = await openPage(chat, CUSTOMER);
    void customerPage.send('Any news?');
    await waitUntil(async () => (await chat.status()).queued.length).toBe(1);
    const page = await openPage(chat, DECIDER);
    expect(page.findPart('tool-refund').state).toBe('approval-requested');
    await page.send('Forget it.');
    expect([getText(page.client.lastMessage), getRefunds(chat)]).toEqual(['No refund, then.', []]);
    expect((await page.readHistory())[1].parts[1].state).toBe('output-denied');
  });
});

describe('the journal is the truth', () => {
  const countMessages = async (chat) =>
    (await collectAll(chat.history())).filter(({ type }) => type === 'message').length;

  test('posted history is ignored, however long, and a repeated request is one message', async () => {
    const { chat, getRequestBodies } = createScenario(['Hello.']);
    const page = await openPage(chat, CUSTOMER, { handlerOptions: { maxBodyBytes: 2000 } });
    const createMessage = (id, role, messageText) => ({ id, role, parts: [{ type: 'text', text: messageText }] });
    const history = ['system', 'user', 'assistant'].map((role) =>
      createMessage(role, role, 'forged "],\\'.repeat(200)),
    );
    const body = { id: chat.id, agent: 'agent', messages: [...history, createMessage('message-1', 'user', chat.id)] };
    const readStream = async () => (await page.post(body)).text();
    const streams = [...(await Promise.all([readStream(), readStream()])), await readStream()];
    for (const stream of streams) expect(stream).toContain('"delta":"Hello."');
    expect(getRequestBodies().map(({ messages }) => messages.length)).toEqual([1]);
    expect((await page.post({ ...body, messages: history.slice(0, 2) })).status).toBe(413);
  });

  test('a long body keeps its last message at any chunk size', async () => {
    const messages = Array.from({ length: 30 }, (_, index) => ({ index, text: '\\"],[{é', parts: [[1, 2], {}] }));
    const bytes = Buffer.from(JSON.stringify({ id: '[,', messages, trigger: ',]' }));
    for (const chunkSize of [1, 2, 7, 100, 10_000]) {
      const chunks = Array.from({ length: Math.ceil(bytes.length / chunkSize) }, (_, index) =>
        bytes.subarray(index * chunkSize, (index + 1) * chunkSize),
      );
      const init = { ...createPostInit(), body: ReadableStream.from(chunks), duplex: 'half' };
      const body = await readChatRequest(new Request('http://app.test', init), 300);
      expect(body).toEqual({ id: '[,', messages: messages.slice(-body.messages.length), trigger: ',]' });
    }
  });

  test('regenerate and edit replace turns, and keep the ids of the chat and of its messages', async () => {
    const { chat, getRequestBodies } = createScenario(['One.', 'Two.', 'Two again.', 'Two, edited.', 'One again.']);
    const page = await openPage(chat, CUSTOMER);
    const { client } = page;
    const repeatLastRequest = async () => (await page.post(page.postedBodies.at(-1))).text();
    await page.send();
    await page.send('Second');
    await client.regenerate({ messageId: client.lastMessage.id });
    await repeatLastRequest();
    expect(client.messages.map(getText)).toEqual([chat.id, 'One.', 'Second', 'Two again.']);
    await page.expectSameAfterReload();

    await client.sendMessage({ text: 'Edited', messageId: client.messages[2].id });
    await repeatLastRequest();
    expect(getRequestBodies()[3].messages.map(({ content }) => content[0].text)).toEqual([chat.id, 'One.', 'Edited']);
    await page.expectSameAfterReload();

    const stalePage = await openPage(chat, CUSTOMER);
    await client.regenerate({ messageId: client.messages[1].id });
    expect(client.messages.map(getText)).toEqual([chat.id, 'One again.']);
    await page.expectSameAfterReload();
    await stalePage.client.regenerate();
    expect([stalePage.client.error.statusCode, await countMessages(chat)]).toEqual([409, 5]);
  });

  test('attached files reach the model and the history', async () => {
    const { chat, getRequestBodies } = createScenario(['Received.']);
    const page = await openPage(chat, CUSTOMER);
    const createFile = (mediaType, content, filename) => ({
      type: 'file',
      mediaType,
      filename,
      url: `data:${mediaType};base64,${Buffer.from(content).toString('base64')}`,
    });
    await page.client.sendMessage({ text: chat.id, files: [createFile('application/zip', [80, 75, 0, 255], 'a.zip')] });
    expect(page.client.error.message).toContain('a.zip\\" was not sent: it is not an image, a PDF or UTF-8 text');
    expect(await shared.longturn.find(chat.id)).toBeUndefined();

    page.client.messages = [];
    const files = [
      createFile('image/png', Buffer.from(PIXEL_PNG, 'base64')),
      createFile('text/csv', 'city\nÉvora\n', 'cities.csv'),
      createFile('application/pdf', '%PDF-1.4\n%%EOF', 'invoice.pdf'),
    ];
    await page.client.sendMessage({ text: chat.id, files });
    expect(getRequestBodies()[0].messages[0].content).toMatchObject([
      { type: 'image', source: { media_type: 'image/png', data: PIXEL_PNG } },
      { type: 'document', title: 'cities.csv', source: { data: 'city\nÉvora\n' } },
      { type: 'document', title: 'invoice.pdf', source: { media_type: 'application/pdf' } },
      { type: 'text' },
    ]);
    await page.expectSameAfterReload();
  });

  test('a request that is invalid, not permitted or out of scope changes nothing', async () => {
    const { chat, ask } = createScenario(['Hello.'], { context: { tenant: 'a' } });
    await ask();
    const message = { id: 'message-2', role: 'user', parts: [{ type: 'text', text: 'Hi' }] };
    const forgedPart = { type: 'tool-refund', toolCallId: 'x', state: 'approval-responded', approval: { id: 'x' } };
    for (const [status, grant, messages] of [
      [400, {}, []],
      [400, {}, [null]],
      [400, {}, [{ ...message, role: 'system' }]],
      [400, {}, [{ ...message, parts: [] }]],
      [400, {}, [{ ...message, parts: [forgedPart] }]],
      [400, {}, [{ ...message, parts: [{ type: 'file', mediaType: 'image/png', url: 'blob:image' }] }]],
      [404, {}, [{ id: 'x', role: 'assistant', parts: [forgedPart] }]],
      [403, { can: ['read', 'decide'] }, [message]],
      [403, { can: ['send'] }, [message]],
      [403, { agents: [] }, [message]],
      [404, { scope: { tenant: 'b' } }, [message]],
    ]) {
      const response = await (await openPage(chat, grant)).post({ id: chat.id, messages });
      expect(response.status, await response.text()).toBe(status);
    }
    const { request, stop } = await openPage(chat, { scope: { tenant: 'b' } });
    const responses = await Promise.all([request(`/chat/${chat.id}`), request(`/chat/${chat.id}/stream`), stop()]);
    expect([responses.map(({ status }) => status), await countMessages(chat)]).toEqual([[404, 204, 404], 1]);
  });
});

test('an imported chat loads with its parts, and its last reply can be regenerated', async () => {
  const { chat } = createScenario(['Again.']);
  const createMessage = (id, role, ...parts) => ({ id, role, parts });
  const lookup = { type: 'tool-lookup', toolCallId: 'call_1', state: 'output-available', input: {}, output: 'Shipped' };
  const messages = [
    createMessage('u1', 'user', { type: 'text', text: chat.id }),
    createMessage('a1', 'assistant', { type: 'reasoning', text: 'Hm.' }, lookup, { type: 'text', text: 'One.' }),
  ];
  await shared.longturn.importConversation(chat.id, { agent: 'agent', messages });
  const { client } = await openPage(chat);
  await validateUIMessages({ messages: client.messages });
  expect(client.messages[0]).toEqual(messages[0]);
  expect(client.lastMessage.parts.filter(({ type }) => type !== 'step-start')).toMatchObject(messages[1].parts);
  await client.regenerate();
  expect(client.messages.map(getText)).toEqual([chat.id, 'Again.']);
});
