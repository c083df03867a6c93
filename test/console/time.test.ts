// Sleeps, progress and scheduled messages, as the console, the HTTP API and the command line show them.
import { defineTool } from 'longturn';
import { createHandler } from 'longturn/http';
import { toolUse } from 'longturn/testing';
import { sleepTool } from 'longturn/tools';
import { describe, expect } from 'vitest';
import { createCliRunner, ROOT } from '../cli/support.js';
import { createPostInit } from '../http/support.js';
import { chromium, clickButton, shareConsole, waitForCalls, waitForText, waitUntil } from './fixtures.js';

const scan = defineTool({
  name: 'scan',
  run: (_input, { reportProgress }) => new Promise(() => reportProgress('<b>3 of 20</b>\x1b[2J')),
});
const SCRIPT = [[toolUse('sleep', { seconds: 3600 }), toolUse('scan')]];

describe.skipIf(!chromium)('time', () => {
  const { test, shared, startConversation, interruptConversations } = shareConsole([sleepTool(), scan]);

  async function startJob() {
    const conversation = await startConversation(SCRIPT);
    await waitForCalls(conversation, 'sleep');
    await waitUntil(async () => expect((await conversation.status()).progress).toHaveLength(1));
    return conversation;
  }

  test('the console shows a sleep and progress, schedules and cancels, and raises a time limit', async ({
    openPage,
  }) => {
    const conversation = await startJob();
    const page = await openPage(conversation, { timezoneId: 'UTC' });
    await waitForText(page, 'Sleeping until');
    await waitForText(page, 'Progress: <b>3 of 20</b>');
    const localTime = `${new Date().getFullYear() + 2}-01-31T09:00`;
    await page.getByLabel('Write a message').fill('Good morning');
    await clickButton(page, 'Deliver later');
    await page.getByLabel('Deliver at').fill(localTime);
    await clickButton(page, 'Send');
    const row = page.getByRole('article', { name: 'Scheduled message' });
    await waitForText(row, 'Good morning');
    expect(await conversation.listScheduledMessages()).toMatchObject([{ deliverAt: Date.parse(`${localTime}Z`) }]);
    await clickButton(row, 'Cancel');
    await row.waitFor({ state: 'detached' });

    await conversation.retry({ limits: { duration: 1 } });
    await waitForText(page, 'The turn reached its limit');
    await clickButton(page, 'Retry');
    await page.getByLabel('in minutes').fill('90');
    await page.keyboard.press('Enter');
    await waitForText(page, 'Turn completed');
  });

  test('HTTP hides progress values and authors without `inspect`, and the command line escapes them', async () => {
    const conversation = await startJob();
    const callApi = async (can, path, body) => {
      const authorize = () => ({ by: 'user-1', scope: 'all', agents: 'all', can });
      const handler = createHandler({ longturn: shared.harness.longturn, authorize });
      const url = `http://app.test/conversations/${conversation.id}/${path}`;
      return (await handler(new Request(url, body && createPostInit(body)))).json();
    };
    const deliverAt = Date.now() + 7_200_000;
    const { turn } = await callApi(['send'], 'messages', { message: 'Later', deliverAt: new Date(deliverAt) });
    const status = await callApi(['read'], 'status');
    expect(status).toMatchObject({ sleepingUntil: expect.any(Number), progress: [{ tool: 'scan' }] });
    expect(JSON.stringify(status)).not.toMatch(/3 of 20|user-1/);
    expect(await callApi(['read'], 'scheduled')).toMatchObject([{ id: turn, deliverAt }]);
    expect(await callApi(['read'], `scheduled/${turn}/cancel`, {})).toMatchObject({ error: { code: 'forbidden' } });
    expect(await callApi(['send'], `scheduled/${turn}/cancel`, {})).toEqual({ cancelled: true });

    const { run, runJson } = createCliRunner([process.execPath, 'dist/cli/main.js'], ROOT, shared.harness.env);
    const { message } = await runJson('send', conversation.id, 'Soon', '--deliver-at', '3h', '--limits', 'duration=1h');
    const [shown, listed] = await Promise.all([run('show', conversation.id), runJson('scheduled', conversation.id)]);
    expect(shown.stdout).toMatch(/sleeping +until 2.*scheduled .*Soon.*progress +scan: <b>3 of 20<\/b>\\u001b/s);
    expect(listed).toMatchObject([{ id: message }]);
    expect(await runJson('unschedule', conversation.id, message)).toMatchObject({ cancelled: true });
    await interruptConversations();
  });
});
