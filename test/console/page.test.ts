import { fork } from 'node:child_process';
import { agentTool, defineAgent, defineTool, LongturnError } from 'longturn';
import { connect } from 'longturn/client';
import {
  attempts,
  compaction,
  deferredResults,
  fault,
  reply,
  serverToolUse,
  text,
  thinking,
  toolUse,
} from 'longturn/testing';
import { afterEach, describe, expect } from 'vitest';
import { z } from 'zod';
import { seed } from '../../bench/seed.js';
import { startConsole } from '../../console/server.js';
import { startServer } from '../http/support.js';
import { createId, createLatch, MODEL } from '../support/harness.js';
import {
  chromium,
  clickButton,
  getButton,
  shareConsole,
  triggerPoll,
  waitForCalls,
  waitForResult,
  waitForText,
  waitUntil,
} from './fixtures.js';
import { ROOT } from './support.js';

const PIXEL_PNG = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==';

const refunds = [];
const shipLatch = createLatch();
const writer = defineAgent({ name: 'writer', model: MODEL });
const questionAgent = defineAgent({ name: 'clerk', model: MODEL, tools: [defineTool({ name: 'ask_person' })] });
const tools = [
  defineTool({
    name: 'refund',
    input: z.looseObject({ cents: z.number() }),
    approval: true,
    run: (input, { conversation }) => (refunds.push({ conversation, input }), 'Refunded.'),
  }),
  defineTool({ name: 'echo', input: z.object({ result: z.unknown() }), run: ({ result }) => result }),
  defineTool({ name: 'wire', run: () => Promise.reject(new LongturnError('outcome_unknown', 'The line went dead.')) }),
  defineTool({ name: 'ship', run: () => shipLatch.opened }),
  agentTool(writer),
  agentTool(questionAgent),
  { type: 'web_search_20260209', name: 'web_search' },
];
const createRefundReply = (input = { cents: 9000 }) => reply([toolUse('refund', input)]);

describe.skipIf(!chromium)('the console in a browser', () => {
  const { test, shared, scripts, startConversation, interruptConversations } = shareConsole(tools);

  // Concurrent, because this test spends most of its time waiting for a heartbeat timeout.
  test.concurrent('text is not duplicated after a reload or a worker crash', async ({ openPage, onTestFinished }) => {
    const settings = { ...shared.harness.settings, taskQueue: createId('queue') };
    const env = { ...process.env, ...shared.harness.env, LONGTURN_TASK_QUEUE: settings.taskQueue };
    const child = fork('test/console/worker.ts', { cwd: ROOT, env, execArgv: ['--import=tsx'], stdio: 'ignore' });
    const longturn = await connect(settings);
    onTestFinished(async () => (child.kill('SIGKILL'), await longturn.close()));
    const longText = Array.from({ length: 40 }, (_, index) => `word${index}`).join(' ');
    let release;
    const retryReply = reply(`Again ${longText}`, { hold: new Promise((resolve) => (release = resolve)) });
    const conversation = await startConversation(
      [attempts(reply(longText, { hold: new Promise(() => {}) }), retryReply)],
      {
        longturn,
        agent: 'writer',
      },
    );

    const page = await openPage(conversation);
    const getReplyText = async () => (await page.locator('.step .markdown').allInnerTexts()).join('|');
    const expectPrefix = async (fullText) => {
      await waitUntil(async () => expect(await getReplyText()).toContain(fullText.slice(0, 30)));
      const part = await getReplyText();
      expect(fullText.slice(0, part.length)).toBe(part);
      expect(part.length).toBeLessThan(fullText.length);
    };
    await expectPrefix(longText);
    await page.reload();
    await expectPrefix(longText);
    child.kill('SIGKILL');
    await shared.harness.startWorker({ agents: [writer], taskQueue: settings.taskQueue });
    await expectPrefix(`Again ${longText}`);
    release();
    await waitForText(page, 'Turn completed');
    expect(await getReplyText()).toBe(`Again ${longText}`);
    await page.reload();
    await waitForText(page, 'Turn completed');
    expect(await getReplyText()).toBe(`Again ${longText}`);
  });

  describe.concurrent('concurrently with the crash test', () =>
    describe('with exclusive use of the inbox', { concurrent: false }, () => {
      afterEach(interruptConversations);

      test('a narrow viewport shows the full input with invisible characters escaped, and resolves an unknown outcome', async ({
        openPage,
      }) => {
        const longText = `${'x'.repeat(3000)}END`;
        const input = {
          cents: 5,
          to: 'pay\u202Efdp.exe\u200B\u{E0041}',
          long: longText,
          note: 'Thanks ❤️ 👩‍💻 1️⃣\r\nBye\uFE0F',
          a: { b: { c: { d: { e: ['deep\u00A0'] } } } },
        };
        const conversation = await startConversation([createRefundReply(input), reply([toolUse('wire')])]);
        await waitForCalls(conversation);
        const page = await openPage('inbox', { viewport: { width: 320, height: 700 } });
        const row = page.locator('.queue').getByRole('link', { name: conversation.id });
        expect(await row.innerText()).toContain('payU+202Efdp');
        expect((await page.getByPlaceholder('Your name').boundingBox()).width).toBeGreaterThan(120);
        await row.click();
        const inputText = await page.locator('.decision > .value').innerText();
        for (const part of ['payU+202Efdp.exeU+200BU+E0041', longText, 'deep\\u00a0'])
          expect(inputText).toContain(part);
        expect(inputText).toMatch(/Thanks ❤️ 👩‍💻 1️⃣\s+ByeU\+FE0F/);
        const countOverflows = (elements) =>
          elements.filter((element) => element.getBoundingClientRect().right > innerWidth).length;
        expect(await page.locator('nav, nav *, .decision *').evaluateAll(countOverflows)).toBe(0);

        await clickButton(page, 'Approve');
        await waitForCalls(conversation, 'unknown');
        await triggerPoll(page);
        await page.getByRole('link', { name: 'Next call' }).click();
        await page.locator('.open').getByLabel('Result, which').waitFor();
        await page.keyboard.press('a');
        await page.keyboard.insertText('It went through.');
        await clickButton(page, 'Send result');
        await waitForResult(conversation);
        expect(refunds.at(-1).input).toEqual(input);
        expect(JSON.stringify((await conversation.show()).messages)).toContain('It went through.');
      });

      test('an operator filters by failure, retries, sends a message, interrupts and forks', async ({ openPage }) => {
        const conversation = await startConversation([attempts(fault.status(422), 'Mended.'), createRefundReply()]);
        await waitForResult(conversation);
        const page = await openPage('conversations');
        await clickButton(page, 'New conversation');
        await clickButton(page, 'Cancel');
        expect(await page.locator(':focus').innerText()).toContain('New conversation');
        await page.getByRole('link', { name: 'Failed' }).click();
        await page.getByRole('link', { name: conversation.id }).click();
        await waitForText(page, /invalid_request · step \d · HTTP 422 · request req_/);
        expect(await page.getByRole('link', { name: 'Temporal' }).getAttribute('href')).toBe(
          `http://temporal.test/namespaces/default/workflows/${conversation.id}`,
        );
        await clickButton(page, 'Fork from here');
        await waitForText(page, 'Fork at step 1');
        await page.keyboard.press('Escape');
        await clickButton(page, 'Retry options');
        await page.getByLabel('Upgrade to the deployed agent').check();
        const retryRequest = page.waitForRequest('**/retry?*');
        await clickButton(page.getByRole('dialog'), 'Retry');
        expect((await retryRequest).postDataJSON()).toEqual({ upgrade: true, rerunTool: false });
        await waitForText(page, 'Turn completed');
        await page.getByLabel('Write a message').fill('And a refund?');
        await page.keyboard.press('Enter');
        await page.locator('.decision').waitFor();
        const getPositions = () =>
          Promise.all(['Interrupt', 'Retry'].map((name) => getButton(page, name).boundingBox()));
        const positions = await getPositions();
        await clickButton(page, 'Interrupt');
        await page.locator('.bar .badge', { hasText: 'Stopped' }).waitFor();
        expect(await getPositions()).toEqual(positions);
        await waitForText(page, 'The turn was interrupted');

        scripts.get(conversation.id)[1] = 'Another path.';
        await clickButton(page.getByRole('article', { name: 'Step 2' }), 'Fork from here');
        await page.getByLabel('Another message').fill('Never mind.');
        await waitForText(page.locator('.replaced'), 'And a refund?');
        await page.getByLabel("The fork's id").fill(`${conversation.id}-copy`);
        // The first request reaches the server, but its response is lost, as is the check that follows it.
        await page.route('**/fork?*', (route) => route.fetch().then(() => route.abort()), { times: 1 });
        await page.route('**/*-copy/status?*', (route) => route.abort(), { times: 1 });
        await clickButton(page, 'Fork');
        await waitForText(page.getByRole('dialog'), 'does not answer');
        await clickButton(page, 'Fork');
        await waitForText(page, 'Another path.');
        expect(await page.locator('.message').allInnerTexts()).toEqual([conversation.id, 'Never mind.']);
        await page.locator('.notice', { hasText: 'Forked from' }).getByRole('link').click();
        await page
          .getByRole('complementary')
          .getByRole('link', { name: `${conversation.id}-copy` })
          .waitFor();
        expect(await shared.harness.longturn.list({ forkedFrom: conversation.id })).toMatchObject([
          { forkedFrom: { id: conversation.id, step: 2 } },
        ]);

        await conversation.rewindToTurn((await conversation.lastTurn()).id, { message: 'Edited.' });
        await waitForText(page, 'Rewound: turn 2 is set aside.');
        await waitForText(page.getByRole('group', { name: 'Set aside' }).first(), 'And a refund?');

        await page.getByRole('link', { name: 'Conversations' }).click();
        const searchById = async (id) => (
          await page.getByPlaceholder('Open by id').fill(id),
          page.keyboard.press('Enter')
        );
        await searchById(` ${conversation.id.slice(5).toUpperCase()}-co `);
        await waitUntil(async () =>
          expect(await page.locator('tbody tr').allInnerTexts()).toEqual([
            expect.stringContaining(`fork of ${conversation.id}`),
          ]),
        );
        await searchById(` ${conversation.id} `);
        await page.getByRole('heading', { name: conversation.id }).waitFor();
      });

      test('a turn that a limit stopped is retried with a higher one', async ({ openPage }) => {
        const page = await openPage(
          await startConversation([reply([toolUse('echo', { result: 1 })])], { limits: { steps: 1 } }),
        );
        await clickButton(page, 'Retry');
        for (const limit of ['', '1', '4.5']) {
          await page.getByLabel('New limit of steps').fill(limit);
          await page.keyboard.press('Enter');
          await waitForText(page, 'The new limit must be a whole number above 1.');
        }
        await page.getByLabel('New limit of steps').fill('5');
        await page.keyboard.press('Enter');
        await waitForText(page, 'Turn completed');
        expect(await page.getByText('The turn was retried').count()).toBe(1);
      });

      test("shows a sub-agent's cost at its step, a late result, and what a fork inherits", async ({ openPage }) => {
        scripts.set('Write', [reply('Written.', { usage: { input_tokens: 0, output_tokens: 100_000 } })]);
        const conversation = await startConversation([
          reply([toolUse('writer', { task: 'Write' })]),
          reply([toolUse('ship')]),
        ]);
        const page = await openPage(conversation);
        const getCall = (tool) => page.getByRole('group', { name: `Call of ${tool}` });
        await waitForText(getCall('writer'), '$2.00');
        await waitForText(page.locator('[data-step="1"] > header'), /\$2\.\d\d with sub-agents/);
        await waitForText(page.getByRole('figure', { name: 'Cost by step' }), /Peak \$2\./);
        await waitUntil(async () => expect((await conversation.timeline()).events.at(-1).type).toBe('started'));
        await clickButton(page, 'Interrupt');
        await waitForText(getCall('ship'), 'It may have taken effect');
        shipLatch.open('Shipped.');
        await waitForText(getCall('ship'), 'so the call took effect');

        await page.getByLabel('Write a message').fill('Half a sen');
        await page.getByRole('link', { name: "Open the sub-agent's conversation" }).click();
        await waitForText(page, 'Sub-agent of');
        await page.goBack();
        await getCall('ship').waitFor();
        expect(await page.getByLabel('Write a message').inputValue()).toBe('Half a sen');

        await clickButton(page.getByRole('article', { name: 'Step 2' }), 'Fork from here');
        await waitForText(page, 'It is added after all that came before');
        await clickButton(page, 'Fork');
        await waitForText(page, 'inherited from the source');
        await getCall('writer').getByRole('link').waitFor();
        await waitForText(page.getByRole('figure', { name: 'Cost by step' }), /Peak \$0\./);
      });

      test('separates the streaming text before and after a server call', async ({ openPage }) => {
        const { opened: hold, open: release } = createLatch();
        const search = serverToolUse('web_search', { query: 'boxes' });
        const blocks = [text('I will search.'), search, text(`## Results\n\n${'A word. '.repeat(300)}`)];
        const page = await openPage(await startConversation([reply(blocks, { hold })]));
        await page.locator('[aria-busy]').getByRole('heading', { name: 'Results' }).waitFor();
        release();
        await waitForText(page, 'Turn completed');
      });

      test('renders a deferred call and its result, thinking, images, pauses, retries and sub-agents', async ({
        openPage,
      }) => {
        const image = [{ type: 'image', source: { type: 'base64', media_type: 'image/png', data: PIXEL_PNG } }];
        scripts.set('Ask', [reply([toolUse('ask_person')])]);
        const createSearchCall = (query) => serverToolUse('web_search', { query });
        const page = await openPage(
          await startConversation([
            reply([thinking('A private thought.'), createSearchCall('first')], { stop_reason: 'pause_turn' }),
            reply([deferredResults(), createSearchCall('second'), toolUse('refund', { cents: 1 })]),
            reply([deferredResults(), toolUse('echo', { result: image }), toolUse('clerk', { task: 'Ask' })]),
            attempts(fault.status(529), reply([compaction('Summary of it all.'), text('Done.')])),
          ]),
        );
        const second = page.getByRole('group', { name: 'Call of web_search' }).filter({ hasText: 'second' });
        await second.locator('.badge', { hasText: 'Deferred' }).waitFor();
        await clickButton(page, 'Approve');
        await waitForText(second, 'Its result came in step 3');
        await waitForText(page, 'The sub-agent clerk asked for a person');
        await page.getByLabel('Result, which').fill('Blue');
        await clickButton(page, 'Send result');
        for (const expectedText of ['The API paused the turn', 'Attempt 1 failed', 'was compacted'])
          await waitForText(page, expectedText);
        await waitForText(page, 'Turn completed');
        expect(await page.locator('img').evaluate((element) => element.decode().then(() => element.naturalWidth))).toBe(
          1,
        );
        expect(await page.getByText('A private thought.').count()).toBe(0);
        await page.getByText('Thinking').click();
        await waitForText(page, 'A private thought.');
        await page.getByRole('link', { name: "Open the sub-agent's conversation" }).click();
        await waitForText(page, 'Sub-agent of');
        await waitForText(page, 'Answered by console');
      });

      test('model and tool output cannot run script, load resources or link to unsafe URLs', async ({
        openPage,
        onTestFinished,
      }) => {
        const requests = [];
        const remoteUrl = await startServer(
          (request, response) => (requests.push(request.url), response.end()),
          onTestFinished,
        );
        const html = `<script>window.ran = 1</script><img src="${remoteUrl}/img" onerror="window.ran = 1"><iframe src="${remoteUrl}/frame"></iframe>`;
        const links = `[a](javascript:window.ran=1) [b](JaVa&#115;cript:1) [c](data:text/html,x) [d](/api/approvals) <javascript:1> [good](${remoteUrl}/good)`;
        const citation = {
          type: 'web_search_result_location',
          url: 'javascript:1',
          title: html,
          cited_text: '',
          encrypted_index: '',
        };
        const slowMarkdown = [
          `${'>'.repeat(8000)} deep`,
          `${'- '.repeat(60)}deep`,
          '*a '.repeat(600) + ' a*'.repeat(600),
        ];
        const result = [text(html), { type: 'image', source: { type: 'url', url: `${remoteUrl}/tool.png` } }];
        const page = await openPage(
          await startConversation([
            reply([
              text(`${html}\n\n${links} ![pic](${remoteUrl}/pic.png)`, {
                citations: [citation, { ...citation, url: `${remoteUrl}/source`, title: 'A source' }],
              }),
              toolUse('echo', { result }),
            ]),
            reply(
              slowMarkdown.flatMap((part) => [thinking('Next.'), text(part)]),
              { chunkSize: 10_000 },
            ),
          ]),
        );
        await waitForText(page, 'Turn completed');
        await waitForText(page, '[Image not loaded]');
        await waitForText(page, '<script>window.ran = 1</script>');
        const timeline = page.getByRole('region', { name: 'Timeline' });
        expect(await timeline.locator('script, img, iframe').count()).toBe(0);
        expect(await timeline.locator('.step > .plain-text').allTextContents()).toEqual(slowMarkdown);
        const hrefs = await timeline.locator('a').evaluateAll((elements) => elements.map(({ href }) => href));
        expect(hrefs).toEqual(expect.arrayContaining([`${remoteUrl}/good`, `${remoteUrl}/pic.png`]));
        expect(await timeline.getByRole('list', { name: 'Sources' }).getByRole('link').allInnerTexts()).toEqual([
          'A source',
        ]);
        expect(hrefs.filter((href) => !href.startsWith(remoteUrl))).toEqual([]);
        expect([await page.evaluate(() => window.ran), requests]).toEqual([undefined, []]);
      });

      test('a long conversation opens at its end, keeps only its latest steps, pages back, and jumps to a step', async ({
        openPage,
      }) => {
        const id = createId();
        await seed(shared.harness.settings, id, 5000);
        const page = await openPage({ id });
        const getStep = (number) => page.getByRole('article', { name: `Step ${number}`, exact: true });
        const isInView = (element) => element.getBoundingClientRect().top < innerHeight;
        await waitUntil(async () => expect(await getStep(5000).evaluate(isInView)).toBe(true));
        expect(await page.locator('.step').count()).toBe(30);
        await seed(shared.harness.settings, id, 80);
        await getStep(5080).waitFor();
        const getStepNumbers = () =>
          page.locator('.step').evaluateAll((elements) => elements.map(({ dataset }) => Number(dataset.step)));
        const getLastSteps = (length) => Array.from({ length }, (_, index) => 5081 - length + index);
        expect(await getStepNumbers()).toEqual(getLastSteps(100));
        await clickButton(page, 'Show earlier steps');
        await waitUntil(async () => expect(await getStepNumbers()).toEqual(getLastSteps(130)));
        await seed(shared.harness.settings, id, 1);
        await getStep(5081).waitFor();
        expect((await getStepNumbers())[0]).toBe(4951);

        // The seeded cost peaks at step 699, and drops to its minimum in the next step.
        await page.setViewportSize({ width: 1000, height: 700 });
        const chart = page.getByRole('figure', { name: 'Cost by step' });
        for (let jumpCount = 0; jumpCount < 2; jumpCount++) {
          await clickButton(page, 'Details');
          expect(await chart.getByRole('button').count()).toBe(48);
          await chart.getByRole('button', { name: 'Step 699:' }).click();
          await waitUntil(async () => expect((await getStep(699).boundingBox()).y).toBeCloseTo(72, -2));
          await clickButton(page, 'Show later steps');
          await getStep(758).waitFor();
        }

        await shared.harness.longturn.conversation(id).delete();
        await seed(shared.harness.settings, id, 2);
        await triggerPoll(page);
        await getStep(2).waitFor();
        await clickButton(page, 'Details');
        await waitUntil(async () => expect(await chart.getByRole('button').count()).toBe(2));
      });

      test('shows an error for an unknown conversation, an unreachable server or a wrong token', async ({
        openPage,
        onTestFinished,
      }) => {
        const server = await startConsole({ longturn: shared.harness.longturn, port: 0 });
        onTestFinished(() => server.close());
        const page = await openPage({ id: 'absent' }, { url: `${server.url}x` });
        await page.getByLabel('Token').fill('wrong');
        await clickButton(page, 'Sign in');
        await waitForText(page, "That is not this console's token");
        await page.getByLabel('Token').fill(server.url);
        await clickButton(page, 'Sign in');
        await waitForText(page, 'There is no such conversation');
        const intercepted = new Promise((resolve) => page.route('**/status?*', resolve, { times: 1 }));
        await triggerPoll(page);
        const pendingRoute = await intercepted;
        await page.clock.runFor(50);
        expect(await page.getByText('There is no such conversation').count()).toBe(1);
        await pendingRoute.continue();
        await server.close();
        await triggerPoll(page);
        await waitForText(page, 'does not answer');
      });
    }),
  );
});
