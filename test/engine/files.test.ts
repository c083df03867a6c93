import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { defineAgent } from 'longturn';
import { reply, replay, serverResult, serverToolUse, text, toolUse } from 'longturn/testing';
import { bash, textEditor, unsandboxed } from 'longturn/tools';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { openJournal } from '../../store/journal.js';
import { extractText, findBlocks } from '../support/environment.js';
import { canSandbox } from '../support/sandbox.js';
import { collectAll, createId, MODEL, shareHarness, waitUntil } from '../support/harness.js';

const hasSandbox = canSandbox();
const directory = realpathSync(mkdtempSync(join(tmpdir(), 'longturn-files-')));
const [firstDisk, secondDisk, checkout] = ['first', 'second', 'checkout'].map((name) => join(directory, name));
const secondQueue = createId('second');
const shellOptions = { executor: unsandboxed(), approval: false };
const createAgent = (name, tools) => defineAgent({ name, model: MODEL, tools });

// `bash` runs on the first worker and the editor on the second, each with its own disk.
const createCoder = (root) =>
  createAgent('coder', [
    bash({ root, ...shellOptions }),
    textEditor({ root, taskQueue: secondQueue }),
    { type: 'code_execution_20260120', name: 'code_execution' },
  ]);
const limits = { maxFileBytes: 100, maxTotalBytes: 250, maxFileCount: 6, exclude: ['build'] };
const harness = shareHarness({
  agents: [
    createCoder(firstDisk),
    createAgent('limited', [bash({ root: firstDisk, files: limits, ...shellOptions })]),
    createAgent('sandboxed', [bash({ root: firstDisk, approval: false }), textEditor({ root: firstDisk })]),
    createAgent('checkout', [bash({ workspace: checkout, ...shellOptions })]),
  ],
  encryptionKeys: `k1:${randomBytes(32).toString('base64')}`,
});
let journal;
beforeAll(async () => {
  await harness.startWorker({ agents: [createCoder(secondDisk)], taskQueue: secondQueue });
  journal = await openJournal(harness.settings);
  return () => journal.close();
});
afterAll(() => {
  execFileSync('chmod', ['-R', 'u+rwx', directory]);
  rmSync(directory, { recursive: true, force: true });
});

const runCommand = (command) => [toolUse('bash', { command })];
const runEditor = (input) => [toolUse('str_replace_based_edit_tool', input)];
const getPath = async (disk, chat) => join(disk, (await journal.getConversation(chat.id)).uuid);
const listPaths = async (chat, options) => (await chat.listFiles(options)).map(({ path }) => path);
const readText = async (chat, path, options) => (await chat.readFile(path, options)).toString();
const readResults = async (chat) => findBlocks((await chat.show()).messages, 'tool_result');
const readOutputs = async (chat) => (await readResults(chat)).map(extractText);
const readPacks = () => journal.db.selectFrom('longturn_file_content').selectAll().execute();
const getStoredBytes = async () => (await readPacks()).reduce((sum, { data }) => sum + data.length, 0);
const describeDirectory = (path) =>
  execFileSync('sh', ['-c', 'tar --sort=name --mtime=@0 --hard-dereference -cf - . | sha256sum'], { cwd: path });

test('another worker restores modes, links, empty directories and any file name', async () => {
  const { chat, ask } = harness.createScenario([
    runCommand(String.raw`mkdir -p empty locked/inner; echo 1 >locked/inner/a; chmod 500 locked/inner; : >zero
      echo plaintext-marker >run.sh; chmod 751 run.sh; ln run.sh hard; ln -s /etc outside; ln -s $'\xfe' dangling
      mkdir $'d\xff'; echo 2 >$'d\xff/\xc3\xa9\xc3'; echo 3 >$'line\nbreak'; echo 4 >__proto__
      head -c 2500000 /dev/urandom >large`),
    runEditor({ command: 'view', path: 'run.sh' }),
    'Done.',
  ]);
  await ask();
  expect(describeDirectory(await getPath(secondDisk, chat))).toEqual(describeDirectory(await getPath(firstDisk, chat)));
  const files = await chat.listFiles();
  expect(files).toHaveLength(14);
  expect(files).toContainEqual({ path: 'run.sh', type: 'file', size: 17, mode: 0o751 });
  expect(files).toContainEqual({ path: 'outside', type: 'symlink', size: 4, mode: 0o777, target: '/etc' });
  expect(await readText(chat, 'd\udcff/é\udcc3')).toBe('2\n');
  expect((await chat.readFile('large')).equals(readFileSync(join(await getPath(firstDisk, chat), 'large')))).toBe(true);
  for (const path of ['outside', 'outside/passwd', 'empty', 'missing'])
    await expect(chat.readFile(path)).rejects.toMatchObject({ code: 'not_found' });

  expect((await readPacks()).some(({ data }) => data.includes('plaintext-marker'))).toBe(false);
  const snapshots = await journal.db.selectFrom('longturn_file_snapshots').selectAll().execute();
  expect(JSON.stringify(snapshots)).not.toContain('run.sh');
});

test("each step's files and changes can be read, and a stale disk is brought up to date", async () => {
  const { chat, ask } = harness.createScenario([
    runCommand('echo one >a; mkdir -p d/e; echo x >d/e/f; ln -s .. link'),
    runEditor({ command: 'str_replace', path: 'a', old_str: 'one', new_str: 'two' }),
    runCommand(
      'cat a; rm -r d link; echo file >d; mkdir link; echo in >link/b; cp -p a t; echo six >a; touch -r t a; rm t',
    ),
    runEditor({ command: 'view', path: 'a' }),
    'Done.',
  ]);
  await ask();
  expect((await readOutputs(chat)).slice(2)).toEqual(['two', expect.stringContaining('six')]);
  expect(describeDirectory(await getPath(secondDisk, chat))).toEqual(describeDirectory(await getPath(firstDisk, chat)));
  expect(existsSync(join(secondDisk, 'b'))).toBe(false);
  expect(await listPaths(chat, { step: 0 })).toEqual([]);
  expect(await readText(chat, './a', { step: 1 })).toBe('one\n');
  expect((await chat.listFileChanges()).slice(5).map(({ step, path, change }) => `${step} ${change} ${path}`)).toEqual([
    '2 modified a',
    '3 modified a',
    '3 modified d',
    '3 deleted d/e',
    '3 deleted d/e/f',
    '3 modified link',
    '3 added link/b',
  ]);
  expect(await chat.listFileChanges({ step: 4 })).toEqual([]);
  await expect(chat.listFiles({ step: 6 })).rejects.toThrow('from 0 to 5');
});

test('a copy, a rename and an append store no content twice', async () => {
  const { ask } = harness.createScenario([
    runCommand('head -c 2097152 /dev/urandom >a'),
    'Done.',
    runCommand('cp a b; mv a c; echo more >>c'),
    'Done.',
  ]);
  await ask();
  const storedBytes = await getStoredBytes();
  await ask('Again');
  expect((await getStoredBytes()) - storedBytes).toBeLessThan(100);
});

test('the changes of an interrupted call are discarded, and the model is told', async () => {
  const { chat, ask, send } = harness.createScenario([
    runCommand('echo one >a; echo kept >b'),
    runCommand(`echo two >a; rm b; mkdir -p ${'d/'.repeat(100)}; touch ready; sleep 600`),
    runCommand('cat a; ls'),
    'Done.',
  ]);
  await send();
  const path = await getPath(firstDisk, chat);
  await waitUntil(() => existsSync(join(path, 'ready'))).toBe(true);
  await chat.interrupt();
  await ask('Go on');
  expect((await readOutputs(chat)).at(-1)).toMatch(/one\na\nb\n.*were discarded/);
});

test('the model is told which paths a restore could not bring back', async () => {
  const { chat, ask } = harness.createScenario([
    runCommand(`mkdir -p app/node_modules; touch app/node_modules/x; mkfifo pipe; echo ${harness.api.apiKey} >key`),
    runCommand('ls app'),
    runEditor({ command: 'view', path: '.' }),
    'Done.',
  ]);
  await ask();
  const [created, listed, restored] = await readOutputs(chat);
  expect(created).toMatch(/not saved.*"key" \(contains a configured credential\), "pipe" \(a FIFO/);
  expect(listed).toBe('node_modules');
  expect(restored).toMatch(/was restored.*"app\/node_modules" \(an excluded directory\)/);
  expect(await listPaths(chat)).toEqual(['app']);
});

test('a file or a workspace over a limit is an error result', async () => {
  const { chat, ask } = harness.createScenario(
    [
      runCommand('truncate -s 101 big; echo ok >small; mkdir build; truncate -s 999 build/x'),
      runCommand('rm big; truncate -s 100 a b c'),
      runCommand('rm c'),
      runCommand('touch 1 2 3'),
      'Done.',
    ],
    { agent: 'limited' },
  );
  await ask();
  expect((await readResults(chat)).map((result) => [result.is_error, extractText(result)])).toEqual([
    [true, expect.stringMatching(/"big".*The limit is 100 bytes/)],
    [true, expect.stringContaining('over the limit of 250 bytes')],
    [undefined, '[No output]'],
    [true, expect.stringContaining('over the limit of 6 files')],
  ]);
  expect(await listPaths(chat, { step: 2 })).toEqual(['small']);
  expect(await listPaths(chat)).toEqual(['a', 'b', 'small']);
});

test('writeFile reaches the next call, before the first message and during a call too', async () => {
  const { chat, send } = harness.createScenario([
    runCommand('cat in/a; touch ready; until [ -e ../go ]; do sleep 0.02; done; echo call >b'),
    runCommand('cat b c'),
    'Done.',
  ]);
  await chat.writeFile('in/a', 'first');
  for (const path of ['../x', '/etc/x', '', 'a\0', 'n'.repeat(256)])
    await expect(chat.writeFile(path, 'x')).rejects.toMatchObject({ code: 'invalid_input' });
  for (const path of ['in', 'in/a/b'])
    await expect(chat.writeFile(path, 'x')).rejects.toMatchObject({ code: 'conflict' });
  const turn = await send();
  const path = await getPath(firstDisk, chat);
  await waitUntil(() => existsSync(join(path, 'ready'))).toBe(true);
  await chat.writeFile('c', Buffer.from('client'));
  writeFileSync(join(firstDisk, 'go'), '');
  await turn.result();
  expect(await readOutputs(chat)).toEqual(['first', 'call\nclient']);
});

test('a fork shares the files of its step, and a delete removes only what no fork needs', async () => {
  const bytesBefore = await getStoredBytes();
  const { chat, ask } = harness.createScenario([
    runCommand('head -c 1000 /dev/urandom >early'),
    runCommand('rm early; head -c 50000 /dev/urandom >late'),
    runEditor({ command: 'view', path: '.' }),
    'Done.',
    runCommand('ls'),
    'Done.',
  ]);
  await ask();
  const [early, bytesWithSource] = [await chat.readFile('early', { step: 1 }), await getStoredBytes()];
  const fork = await chat.fork({ at: 2, gate: false });
  await (await fork.lastTurn()).result();
  expect((await readOutputs(fork)).at(-1)).toBe('early');
  expect(await getStoredBytes()).toBe(bytesWithSource);

  const uuids = await Promise.all([chat, fork].map((conversation) => getPath('', conversation)));
  const listRemains = (uuid) =>
    [firstDisk, secondDisk].flatMap((disk) => readdirSync(disk)).filter((name) => name.startsWith(uuid));
  const foreignDirectory = join(firstDisk, crypto.randomUUID());
  mkdirSync(foreignDirectory);
  await chat.delete();
  expect((await getStoredBytes()) - bytesBefore).toBeLessThan(1100);
  expect(await fork.readFile('early')).toEqual(early);
  await fork.delete();
  expect(await getStoredBytes()).toBe(bytesBefore);
  await waitUntil(() => uuids.flatMap(listRemains)).toEqual([]);
  expect(existsSync(foreignDirectory)).toBe(true);
});

test.skipIf(!hasSandbox)("the source's absolute paths lead to the fork's files", async () => {
  const withSourcePath = (createAnswer) => async () => createAnswer(await getPath(firstDisk, chat));
  const { chat, ask } = harness.createScenario(
    [
      runCommand('echo one >a; ln -s $PWD/a link'),
      'Done.',
      withSourcePath((path) => runCommand(`mkdir -p ${path}/out; cat link >${path}/out/report`)),
      withSourcePath((path) => runEditor({ command: 'create', path: `${path}/a`, file_text: 'two' })),
      'Done.',
    ],
    { agent: 'sandboxed' },
  );
  await ask();
  const fork = await chat.fork({ at: 2, gate: false });
  await (await fork.lastTurn()).result();
  expect([await readText(fork, 'out/report'), await readText(fork, 'a')]).toEqual(['one\n', 'two']);
  const sourcePath = await getPath(firstDisk, chat);
  expect(readdirSync(sourcePath).sort()).toEqual(['a', 'link']);
  expect(readFileSync(join(sourcePath, 'a'), 'utf8')).toBe('one\n');
});

test('a directory named with `workspace` is neither saved nor deleted', async () => {
  const { chat, ask } = harness.createScenario([runCommand('echo mine >a'), 'Done.'], { agent: 'checkout' });
  await ask();
  expect(await chat.listFiles()).toEqual([]);
  await harness.longturn.prune({ agent: 'checkout', olderThan: 0 });
  expect(readdirSync(checkout)).toEqual(['a']);
});

test('files that code execution returns are saved with the reply', async () => {
  const fileIds = [harness.api.addFile('../chart.png', 'image'), 'file_missing'];
  const call = serverToolUse('bash_code_execution', { command: 'plot' });
  const content = fileIds.map((file_id) => ({ type: 'bash_code_execution_output', file_id }));
  const result = { type: 'bash_code_execution_result', stdout: '', stderr: '', return_code: 0, content };
  const { chat, ask } = harness.createScenario([
    reply([call, serverResult(call, result), text('Cut')], { stop_reason: 'max_tokens' }),
    runCommand('cat outputs/chart.png'),
    'Done.',
  ]);
  await ask();
  expect(await chat.listFileChanges()).toMatchObject([{ step: 1 }, { step: 1, path: 'outputs/chart.png', size: 5 }]);
  expect(await readOutputs(chat)).toEqual(['image']);
  const notices = (await collectAll(chat.history())).filter(({ topic }) => topic === 'files');
  expect(notices).toMatchObject([{ text: expect.stringMatching(/file_missing.*not saved.*404/) }]);
  expect((await replay(await chat.export())).divergence).toBeNull();
});

test("a restarted worker adopts an earlier version's directory, and repairs a changed one", async () => {
  const earlier = harness.createScenario(['Hello.', runCommand('cat old new; ls node_modules'), 'Done.']);
  const changed = harness.createScenario([runCommand('echo one >a'), 'Done.', runCommand('ls; cat a'), 'Done.']);
  await Promise.all([earlier.ask(), changed.ask()]);
  await harness.stopWorkers();
  const [earlierPath, changedPath] = await Promise.all([earlier, changed].map(({ chat }) => getPath(firstDisk, chat)));
  mkdirSync(join(earlierPath, 'node_modules/package'), { recursive: true });
  writeFileSync(join(earlierPath, 'old'), 'old\n');
  for (const name of ['a', 'extra']) writeFileSync(join(changedPath, name), 'two\n');
  const { updatedAt } = await earlier.chat.status();

  await harness.startWorker();
  await waitUntil(() => listPaths(earlier.chat)).toEqual(['old']);
  expect(await earlier.chat.status()).toMatchObject({ updatedAt });
  // As by a worker of that version, during a rolling upgrade.
  writeFileSync(join(earlierPath, 'new'), 'new\n');
  await Promise.all([earlier.ask('Again'), changed.ask('Again')]);
  expect(await readOutputs(earlier.chat)).toEqual(['old\nnew\npackage']);
  expect((await readOutputs(changed.chat)).at(-1)).toMatch(/\]\na\none\n.*were discarded/);
});

test("a worker with another root continues in the lost shell's directory", async () => {
  const { chat, ask } = harness.createScenario([
    runCommand('mkdir src; cd src'),
    'Done.',
    runCommand('touch a'),
    'Done.',
  ]);
  await ask();
  await harness.stopWorkers();
  await harness.startWorker({ agents: [createCoder(secondDisk)] });
  await ask('Again');
  expect(await listPaths(chat)).toEqual(['src', 'src/a']);
});

test('a rewind restores the files from before its turn, and each step keeps its own', async () => {
  const { chat, ask } = harness.createScenario([
    runCommand('echo 1 >kept; echo 1 >changed; echo 1 >deleted'),
    'One.',
    runCommand('echo 2 >changed; rm deleted; mkdir added; echo 2 >added/file'),
    'Two.',
    runCommand('grep -r . | sort'),
    'Again.',
    'From the start.',
  ]);
  await ask(undefined, { key: 'first' });
  await ask('Second', { key: 'second' });
  await (await chat.rewindToTurn('second', { gate: false })).result();
  expect((await readOutputs(chat)).at(-1).trim()).toBe('changed:1\ndeleted:1\nkept:1');
  expect(await listPaths(chat, { step: 3 })).toEqual(['added', 'added/file', 'changed', 'kept']);
  await (await chat.rewindToTurn('first')).result();
  expect(await listPaths(chat)).toEqual([]);
});
