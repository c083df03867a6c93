import { chromium as playwright } from 'playwright-core';
import { expect, inject, onTestFinished, test } from 'vitest';
import { createScript } from '../../examples/chat/script.js';
import { startChatExample } from '../../examples/chat/server.js';
import { createLatch, waitUntil } from '../support/harness.js';
import { ensureProgram } from '../support/programs.js';

const executablePath = ensureProgram('chromium', ['chromium']);

test.skipIf(!executablePath)(
  'the chat example survives a reload and a killed worker, and can stop and regenerate',
  async () => {
    let latch = createLatch();
    const workerIds = [];
    const example = await startChatExample({
      script: createScript({ hold: () => latch.opened }),
      address: inject('temporalAddress'),
      onWorkerStart: (processId) => workerIds.push(processId),
    });
    onTestFinished(example.close);
    const browser = await playwright.launch({ executablePath });
    onTestFinished(() => browser.close());
    const page = await browser.newPage({ viewport: { width: 800, height: 720 } });
    const pageErrors = [];
    page.on('pageerror', ({ message }) => pageErrors.push(message));
    page.setDefaultTimeout(120_000);

    const click = (name) => page.getByRole('button', { name, exact: true }).click();
    const send = async (message) => (await page.getByLabel('Message').fill(message), click('Send'));
    const waitForText = (text) => page.getByText(text).waitFor();
    const lastReply = page.locator('.assistant').last();
    const waitForStatus = (status) => waitUntil(() => lastReply.getAttribute('data-status')).toBe(status);
    const getAnswerLabels = async () => (await page.locator('main').innerText()).match(/Answer \d+/g);
    async function expectSameAfterReload() {
      const html = await page.locator('main').innerHTML();
      await page.reload();
      await waitUntil(() => page.locator('main').innerHTML()).toBe(html);
    }

    await page.goto(example.url);
    await send('A refund, please.');
    await waitForText('approval-requested');
    await expectSameAfterReload();
    await click('Approve');
    await waitForText('The refund is on its way.');
    await waitForStatus('completed');

    await send('Tell me more.');
    await waitForText('Answer 1. This reply is slow');
    expect(await lastReply.innerText()).not.toContain('your approval.');
    await page.reload();
    await waitForText('Answer 1. This reply is slow');
    process.kill(workerIds[0], 'SIGKILL');
    await waitForText('Answer 2. This reply is slow');
    latch.open();
    await waitForStatus('completed');
    expect(await lastReply.innerText()).toMatch(/^Answer 2\. .* your approval\.$/);
    expect([await getAnswerLabels(), workerIds.length]).toEqual([['Answer 2'], 2]);
    await expectSameAfterReload();

    latch = createLatch();
    await send('Once more.');
    await waitForText('Answer 3');
    await click('Stop');
    await waitForText('The turn was interrupted.');
    await expectSameAfterReload();

    const chatUrl = page.url();
    latch.open();
    await click('Regenerate');
    await waitForText('Answer 4');
    await waitForStatus('completed');
    await expectSameAfterReload();
    expect([await getAnswerLabels(), page.url(), pageErrors]).toEqual([['Answer 2', 'Answer 4'], chatUrl, []]);
    expect(await page.locator('.user').allInnerTexts()).toEqual(['A refund, please.', 'Tell me more.', 'Once more.']);
  },
);
