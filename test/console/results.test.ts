import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { agentTool, defineAgent } from 'longturn';
import { reply, toolUse } from 'longturn/testing';
import { bash, unsandboxed } from 'longturn/tools';
import { afterAll, beforeAll, describe, expect } from 'vitest';
import { MODEL } from '../support/harness.js';
import { chromium, shareConsole, waitForResult, waitForText } from './fixtures.js';

const COMMANDS = [
  'seq 20 >report.txt; echo true >run.sh; echo old >old.txt',
  `sed -i 's/^10$/<img src=x onerror=alert(1)>/' report.txt; chmod 755 run.sh; rm old.txt
   printf '\\0\\1' >$'image\\xff.bin'; seq 300000 >large.log; ln -s report.txt latest`,
];
const createReply = (content) => reply(content, { usage: { input_tokens: 250_000, output_tokens: 0 } });

describe.skipIf(!chromium)("a job's results in the console", () => {
  const root = mkdtempSync(join(tmpdir(), 'longturn-console-'));
  afterAll(() => rmSync(root, { recursive: true, force: true }));
  const { test, scripts, startConversation } = shareConsole([
    bash({ root, executor: unsandboxed(), approval: false }),
    agentTool(defineAgent({ name: 'writer', model: MODEL })),
  ]);
  let conversation;
  beforeAll(async () => {
    scripts.set('Write', [createReply('Written.')]);
    const steps = [
      ...COMMANDS.map((command) => [toolUse('bash', { command })]),
      [toolUse('writer', { task: 'Write' })],
    ];
    conversation = await startConversation([...steps, 'Done.'].map(createReply));
    await waitForResult(conversation);
  });

  test("the Files tab shows each step's diff as text, and offers binary and large files as downloads", async ({
    openPage,
  }) => {
    const page = await openPage(conversation);
    await page.getByRole('link', { name: 'Files' }).click();
    const openChange = async (path) => {
      const entry = page.getByRole('region', { name: 'Step 2' }).locator('details', { hasText: path }).first();
      await entry.locator('summary').click();
      await entry.locator('.file-facts').waitFor();
      return entry;
    };
    const report = await openChange('report.txt');
    expect(await report.locator('.deleted code').allInnerTexts()).toEqual(['10']);
    expect(await report.locator('.added code').allInnerTexts()).toEqual(['<img src=x onerror=alert(1)>']);
    expect(await (await openChange('old.txt')).locator('.deleted code').allInnerTexts()).toEqual(['old']);
    await waitForText(await openChange('run.sh'), '→ 755');
    await waitForText(await openChange('latest'), 'Symbolic link');
    await waitForText(await openChange('large.log'), 'Too large to show');
    const image = await openChange('image');
    await waitForText(image, 'Binary file');
    const [download] = await Promise.all([page.waitForEvent('download'), image.getByRole('link').click()]);
    expect([...readFileSync(await download.path())]).toEqual([0, 1]);
  });

  test('the tree and the usage page count a sub-agent once', async ({ openPage }) => {
    const page = await openPage(conversation);
    const readRows = async (lastRowText) => {
      await page.getByRole('row', { name: lastRowText }).waitFor();
      return page.locator('tbody tr').allTextContents();
    };
    await page.getByRole('link', { name: 'Sub-agents' }).click();
    expect(await readRows('writer')).toEqual([
      expect.stringMatching(/^support.*Completed4.*\$4\.00\$5\.00$/),
      expect.stringMatching(/^writer.*Completed1.*\$1\.00\$1\.00$/),
    ]);
    await page.getByRole('link', { name: 'Usage' }).click();
    await page.getByRole('figure', { name: 'Cost by day' }).waitFor();
    expect(await readRows('writer')).toEqual([
      expect.stringMatching(/^support4.*\$4\.00$/),
      expect.stringMatching(/^writer1.*\$1\.00$/),
    ]);
    await page.getByRole('link', { name: 'Model' }).click();
    expect(await readRows(MODEL)).toEqual([expect.stringMatching(/\$5\.00$/)]);
  });
});
