import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { agentTool, defineAgent } from 'longturn';
import { startStandIn, toolUse } from 'longturn/testing';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { createLatch, createId, MODEL, shareHarness, waitUntil } from '../support/harness.js';
import { expectCliError, setUpCliProjects } from './support.js';

const AGENT_FILE = `
import { writeFileSync } from 'node:fs';
import { agentTool, defineAgent } from 'longturn';
const helper = defineAgent({ name: 'helper', model: '${MODEL}' });
export default defineAgent({ name: 'lead', model: '${MODEL}', system: 'New.', tools: [agentTool(helper)] });
export const score = ({ status }) => status === 'completed';
export const onEvent = () => writeFileSync('event', '');
`;
const helper = defineAgent({ name: 'helper', model: MODEL });
const harness = shareHarness({ agents: [defineAgent({ name: 'lead', model: MODEL, tools: [agentTool(helper)] })] });
const createProject = setUpCliProjects();
const unsafeId = `../${createId()}/CON`;

let task;
beforeAll(async () => {
  task = harness.createScenario(['Helped.']).chat.id;
  const { chat } = harness.createScenario([[toolUse('helper', { task })], 'Done.']);
  await (
    await harness.longturn.conversation(unsafeId, { agent: 'lead', context: { team: 'a' } }).send(chat.id)
  ).result();
  await harness.createScenario(['Hello.'], { context: { team: 'b' } }).ask();
});

test('export writes the matches and their sub-agents, and replay names a damaged file and goes on', async () => {
  const { directory, runInProcess, runJson } = await createProject({}, harness.env);
  const { files } = await runJson('export', '--agent', 'lead', '--context', 'team=a', '--out', 'runs');
  expect(files.map(({ id }) => id)).toEqual([unsafeId, expect.stringMatching(/^helper-/)]);
  expect(readdirSync(join(directory, 'runs'))).toHaveLength(2);
  expect((await runJson('replay', 'runs')).replays.map(({ text }) => text).sort()).toEqual(['Done.', 'Helped.']);

  writeFileSync(join(directory, 'runs/damaged.json'), '{"format":');
  const { code, stdout } = await runInProcess('replay', 'runs');
  expect(stdout).toMatch(
    /damaged.json is not valid JSON.*\n3 exports: 2 with no divergence, 0 diverged, 1 not replayed/,
  );
  expect(code).toBe(1);
});

test('an empty selection is named, and creates nothing', async () => {
  const { directory, runInProcess } = await createProject({}, harness.env);
  expectCliError(
    await runInProcess('export', '--status', 'failed', '--out', 'runs'),
    /No conversation matches.*failed/,
  );
  expect(existsSync(join(directory, 'runs'))).toBe(false);
  mkdirSync(join(directory, 'runs'));
  expectCliError(await runInProcess('replay', 'runs'), /runs has no .json file/);
  expectCliError(await runInProcess('export', '--status', 'failed'), /--out/);
});

test('eval resumes after Ctrl-C, writes its reports, and exits with 1 on a divergence', async () => {
  const latch = createLatch();
  const script = ({ tools }, { step }) =>
    !tools ? 'Helped.' : step === 1 ? [toolUse('helper', { task })] : latch.opened;
  const api = await startStandIn({ script });
  onTestFinished(() => api.close());
  const { directory, start, run } = await createProject({ 'agent.ts': AGENT_FILE }, { ...harness.env, ...api.env });
  const args = [
    'eval',
    'agent.ts',
    '--status',
    'completed',
    '--concurrency',
    '1',
    '--html',
    'out/report.html',
    '--junit',
    'junit.xml',
  ];

  const interrupted = start(args);
  await waitUntil(() => api.requestCount).toBe(4);
  interrupted.child.kill('SIGINT');
  expect(await interrupted.ended).toMatchObject({ code: 130, stderr: expect.stringContaining('resumes') });
  latch.open('Done.');

  const { code, stdout } = await run(...args);
  expect(stdout).toMatch(
    /diverged. At step 1, the call to helper has no recorded result.*3 cases: 2 unchanged, 0 changed, 1 diverged.*Score: 0.67/s,
  );
  expect(code).toBe(1);
  expect(api.requestCount).toBe(5);
  expect(readFileSync(join(directory, 'junit.xml'), 'utf8')).toContain('tests="3" failures="1" errors="0"');
  expect(readFileSync(join(directory, 'out/report.html'), 'utf8')).toContain('Helped.');
  expect(readdirSync(join(directory, '.longturn/evaluations'))).toEqual([]);
  expect(existsSync(join(directory, 'event'))).toBe(false);
});
