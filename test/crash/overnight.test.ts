import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { startHarness, toolUse } from 'longturn/testing';
import { expect, inject, onTestFinished, test } from 'vitest';
import { ROOT, setUpCliProjects } from '../cli/support.js';
import { startServer } from '../http/support.js';
import { collectAll, createId, createLatch, waitUntil } from '../support/harness.js';

const createProject = setUpCliProjects();
const createEditCall = (input) => toolUse('str_replace_based_edit_tool', { path: 'report.md', ...input });

const OVERNIGHT_SCRIPT = [
  [createEditCall({ command: 'create', file_text: '# Audit\nPENDING\n' })],
  // In one step, so that one kill falls within both the sleep and the crawl.
  [toolUse('sleep', { seconds: 6 }), toolUse('crawl_site')],
  (_request, { lastResults }) =>
    JSON.parse(lastResults[1].content).brokenLinks.map(({ url }) =>
      toolUse('analyst', { task: new URL(url).pathname }),
    ),
  (_request, { lastResults }) => {
    const findings = lastResults.map(({ content }) => content).join('\n');
    return [createEditCall({ command: 'str_replace', old_str: 'PENDING', new_str: findings })];
  },
  'The report is ready.',
];

test('the overnight example finishes its report on a new worker with an empty disk', async () => {
  const requestedPaths = [];
  const slowRequest = createLatch();
  const siteUrl = await startServer(({ url }, response) => {
    requestedPaths.push(url);
    // The first worker is killed while it waits for this page.
    if (url === '/slow' && !requestedPaths.slice(0, -1).includes(url)) return slowRequest.open();
    response.writeHead(url.startsWith('/old') ? 404 : 200, { 'content-type': 'text/html' });
    response.end(['/old-1', '/about', '/slow', '/old-2'].map((path) => `<a href="${path}">Link</a>`).join(''));
  });
  const { longturn, env, close } = await startHarness({
    agents: [],
    worker: false,
    address: inject('temporalAddress'),
    script: ({ tools, messages }, { step }) =>
      tools ? OVERNIGHT_SCRIPT[step - 1] : `Replace ${messages[0].content[0].text}.`,
  });
  onTestFinished(close);
  async function startWorker() {
    const { directory, start } = await createProject({}, { ...env, SITE_URL: siteUrl });
    const diskEnv = { HOME: directory, XDG_STATE_HOME: directory };
    return { directory, ...start(['worker', join(ROOT, 'examples/overnight/agent.ts')], { env: diskEnv }) };
  }

  const firstWorker = await startWorker();
  const chat = longturn.conversation(createId(), { agent: 'overnight' });
  const turn = await chat.send('Audit the site.');
  // If the worker or the turn ends first, the failure shows its output.
  expect(await Promise.race([slowRequest.opened, firstWorker.ended, turn.result()])).toBeUndefined();
  await waitUntil(async () => (await chat.status()).progress).toMatchObject([{ value: '3 of 5 pages' }]);
  firstWorker.child.kill('SIGKILL');
  await firstWorker.ended;
  await rm(firstWorker.directory, { recursive: true });
  await startWorker();

  expect(await turn.result()).toMatchObject({ status: 'completed', text: 'The report is ready.' });
  expect(requestedPaths).toEqual(['/', '/old-1', '/about', '/slow', '/slow', '/old-2']);
  expect(Buffer.from(await chat.readFile('report.md')).toString()).toBe('# Audit\nReplace /old-1.\nReplace /old-2.\n');
  const events = await collectAll(chat.history());
  const [sleepStart, sleepEnd] = ['waiting', 'result'].map((type) =>
    events.find((event) => event.type === type && event.tool === 'sleep'),
  );
  expect(sleepEnd.at).toBeGreaterThanOrEqual(sleepStart.at + 6000);
});
