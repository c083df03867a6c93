import { defineTool } from 'longturn';
import { fault, toolUse } from 'longturn/testing';
import { describe, expect } from 'vitest';
import { chromium, clickButton, shareConsole, waitForResult, waitForText, waitUntil } from './fixtures.js';

const MARKUP = '<img src=x onerror=alert()>';
const charges = [];
let isGatewayUp = false;
const charge = defineTool({
  name: 'charge',
  onError: 'fail',
  run(_input, { conversation }) {
    if (!isGatewayUp) throw new TypeError('fetch failed', { cause: new Error(`${MARKUP} from 10.0.0.7:443`) });
    return charges.push(conversation);
  },
});

describe.skipIf(!chromium)('the failures page', () => {
  const { test, startConversation } = shareConsole([charge]);

  test('shows each group with its stack as text, and retries a group or one conversation', async ({ openPage }) => {
    const scripts = [...Array(5).fill([[toolUse('charge')]]), [fault.status(401)]];
    const conversations = await Promise.all(scripts.map((script) => startConversation(script)));
    await Promise.all(conversations.map(waitForResult));
    const page = await openPage('failures');
    const dialog = page.getByRole('dialog');
    await page.getByText(`charge: TypeError: fetch failed, caused by ${MARKUP} from <*>`).click();
    await waitForText(page, `Caused by: Error: ${MARKUP} from 10.0.0.7:443`);
    expect(await page.getByRole('img', { name: /^Failures in the last/ }).count()).toBe(2);

    async function retryGroup() {
      await clickButton(page, 'Retry the group');
      await waitForText(dialog, '5 calls that threw will not be run again');
      await dialog.getByLabel('Run a call that threw again').check();
      await waitForText(dialog, '5 conversations will be retried, with 5 calls run again');
      await clickButton(dialog, 'Retry');
    }
    await retryGroup();
    await waitForText(dialog, '3 of the first 3 failed the same way. 2 conversations not retried.');
    await clickButton(dialog, 'Close');

    isGatewayUp = true;
    await page.getByRole('link', { name: 'List 5 conversations' }).click();
    await page.getByRole('link', { name: conversations[0].id }).click();
    await page.getByText('Step 1: charge, open').click();
    await clickButton(page, 'Retry');
    await dialog.getByLabel('Run a call that threw again').check();
    await clickButton(dialog, 'Retry');
    await waitUntil(() => expect(charges).toEqual([conversations[0].id]));
  });
});
