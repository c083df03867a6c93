import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { bash, bubblewrap, textEditor, unsandboxed } from 'longturn/tools';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { canSandbox } from '../support/sandbox.js';
import { createConversation, waitUntil, createTempDirectory, isRunning, store } from './support.js';

function createShell(options = {}, chat = createConversation()) {
  const root = options.root ?? createTempDirectory();
  const tool = bash({ root, executor: unsandboxed(), ...options });
  const runCommand = (command, overrides) => chat.runTool(tool, { command }, overrides);
  return { tool, chat, root, runCommand, workspace: join(root, chat.key) };
}

const waitForPid = (file) => waitUntil(() => readFileSync(file, 'utf8').match(/\d+/)[0]);
const waitForExit = (pid) => waitUntil(() => expect(isRunning(pid)).toBe(false));

test('needs approval by default, and validates its input', () => {
  expect(bash()).toMatchObject({ approval: true, definition: { type: 'bash_20250124', name: 'bash' } });
  expect(bash({ approval: undefined }).approval).toBe(true);
  expect(bash({ approval: false, taskQueue: 'shells' })).toMatchObject({ approval: false, taskQueue: 'shells' });
  expect(() => bash().parse({})).toThrow('Give a command');
  expect(() => bash().parse({ command: 'a\0b' })).toThrow('NUL');
});

test('keeps shell state per conversation until a restart', async () => {
  const { runCommand, tool, chat, workspace } = createShell();
  await runCommand('mkdir src; cd src; NAME=one; greet() { echo "hi $NAME"; }');
  expect(await runCommand('greet; pwd')).toBe(`hi one\n${workspace}/src`);
  expect(statSync(workspace).mode & 0o777).toBe(0o700);
  expect(await createConversation().runTool(tool, { command: 'ls; echo "[$NAME]"' })).toBe('[]');
  expect(await chat.runTool(tool, { restart: true })).toBe('The shell was restarted.');
  expect(await runCommand('pwd; echo "[$NAME]"')).toBe(`${workspace}\n[]`);
});

test('shares its default workspace and its lane with the editor', async () => {
  const state = createTempDirectory();
  vi.stubEnv('XDG_STATE_HOME', state);
  const chat = createConversation();
  await chat.runTool(textEditor(), { command: 'create', path: 'a.txt', file_text: 'shared\n' });
  expect(await chat.runTool(bash({ executor: unsandboxed() }), { command: 'cat a.txt; pwd' })).toBe(
    `shared\n${state}/longturn/workspaces/${chat.key}`,
  );
  expect(bash().lane).toBe(textEditor().lane);
});

test.each([
  ['echo out; echo err >&2; printf end', 'out\nerr\nend'],
  ["cat <<'EOF'\nit's $HOME 日本語 🙂\nEOF", "it's $HOME 日本語 🙂"],
  ['cat; read line; echo done', 'done'],
  ['exec >/dev/null 2>&1', '[No output]'],
  ['echo a >/dev/stderr; echo b | tee /dev/stdout', 'a\nb\nb'],
  ['printf() { :; }; PATH=; echo ok # comment', 'ok'],
  ['sleep 600 & echo started', 'started'],
])('runs %j and stays usable', async (command, output) => {
  const { runCommand } = createShell();
  expect(await runCommand(command)).toBe(output);
  expect(await runCommand('echo next')).toBe('next');
});

test('reports failures, syntax errors and an exit', async () => {
  const { runCommand } = createShell();
  await expect(runCommand('echo no; (exit 3)')).rejects.toThrow('no\n[Exit code 3]');
  await expect(runCommand('echo "unclosed')).rejects.toThrow('unexpected EOF');
  expect(await runCommand('echo same shell')).toBe('same shell');
  await expect(runCommand('echo bye; exit 7')).rejects.toThrow('bye\n[The shell exited with code 7.]');
  expect(await runCommand('echo back')).toMatch(/previous shell was lost.*\nback$/);
});

test.each([
  'set -euo pipefail',
  'shopt -so errexit nounset',
  'echo "set -eu" >settings.sh; source settings.sh',
  'configure() { set -e; }; configure',
  "trap 'exit 1' ERR",
  "trap 'echo traced' DEBUG",
  'set -o posix',
  'shopt -s failglob',
  'set -t',
  'set -xv',
])('%j does not affect later commands', async (command) => {
  const { runCommand } = createShell();
  await runCommand(`KEPT=yes; ${command}`);
  await expect(runCommand('grep absent /dev/null')).rejects.toThrow(/^\[Exit code 1\]$/);
  const laterCommand = 'false; . ./absent 2>/dev/null; false | true; echo "$? [$UNSET] $KEPT" *.absent';
  expect(await runCommand(laterCommand)).toBe('0 [] yes *.absent');
});

test.each([
  ['(exit 3)', 3],
  ['false\n', 1],
  ['false | true', 1],
  ['for a in 1 2; do while true; do if true; then false; echo reached; fi; done; done', 1],
  ['inner() { (exit 4); echo reached; }; outer() { inner; echo reached; }; outer', 4],
  ['echo "false; echo reached" >script.sh; . ./script.sh', 1],
  ['(false; echo reached)', 1],
  ['step() { false; echo reached; }; step | cat', 1],
  ['value=$(exit 5)', 5],
  ["eval 'false; echo reached'", 1],
])('`set -e` ends its own command at %j, and the shell survives', async (failure, exitCode) => {
  const { runCommand } = createShell();
  const command = `set -eo pipefail; KEPT=yes; false || true; ! true; echo before\n${failure}\necho reached`;
  await expect(runCommand(command)).rejects.toThrow(new RegExp(`^before\\n\\[Exit code ${exitCode}\\]$`));
  expect(await runCommand('false; echo $KEPT')).toBe('yes');
});

test('`set -e` still runs an EXIT trap, and an error that discards a line still returns', async () => {
  const { runCommand } = createShell();
  await expect(runCommand('set -u; shift 1 2')).rejects.toThrow('too many arguments\n[Exit code 1]');
  await expect(runCommand("set -e; trap 'echo cleanup' EXIT; false")).rejects.toThrow('cleanup\n[The shell exited');
});

test.each([{ maxMemoryBytes: 512 }, { maxMemoryBytes: '1 GB' }, { maxProcesses: 0 }, { maxProcesses: 1.5 }])(
  'bubblewrap rejects %j',
  (options) => expect(() => bubblewrap(options)).toThrow(Object.keys(options)[0]),
);

test('truncates the middle of long output', async () => {
  const { runCommand } = createShell({ maxCharacters: 20 });
  expect(await runCommand("echo start; head -c 30000000 /dev/zero | tr '\\0' x; echo; echo end")).toBe(
    'start\nxxxx\n[29999991 characters left out]\nxxxxx\nend',
  );
});

test("inherits only the worker's allow-listed environment variables", async () => {
  vi.stubEnv('ANTHROPIC_API_KEY', 'made-up-secret');
  vi.stubEnv('ANY_OTHER_NAME', 'made-up-secret');
  const output = await createShell({ env: { GIVEN: 'yes' } }).runCommand('env');
  expect(output).toContain('GIVEN=yes');
  expect(output).not.toContain('made-up-secret');
});

test('a timeout kills the process group and returns the partial output', async () => {
  const { runCommand, workspace } = createShell({ timeout: '2s' });
  const pendingResult = runCommand("(trap '' TERM HUP; sleep 600) & echo $! >pid; echo partial; wait");
  await expect(pendingResult).rejects.toThrow('partial\n[Timed out after 2 s.');
  await waitForExit(await waitForPid(join(workspace, 'pid')));
});

test('an interrupt kills the command', async () => {
  const { runCommand, workspace } = createShell();
  const controller = new AbortController();
  const pendingResult = runCommand('sleep 600 & echo $! >pid; wait', { signal: controller.signal });
  const pid = await waitForPid(join(workspace, 'pid'));
  controller.abort(new Error('interrupted'));
  await expect(pendingResult).rejects.toThrow('interrupted');
  await waitForExit(pid);
});

test('closes a shell after idleTimeout', async () => {
  const { runCommand } = createShell({ idleTimeout: 50 });
  await waitForExit(await runCommand('echo $$'));
  expect(await runCommand('true')).toContain('previous shell was lost');
});

test('a busy shell exits with its worker, and the next worker reports the lost shell', async () => {
  const { runCommand, root, chat, workspace } = createShell();
  const commands = ['mkdir build; cd build', 'sleep 600 & echo $! >pid; wait'];
  const fixture = join(import.meta.dirname, 'fixtures/shell-worker.ts');
  const worker = spawn(process.execPath, ['--import', 'tsx', fixture, store, root, chat.key, ...commands]);
  onTestFinished(() => void worker.kill('SIGKILL'));
  const pid = await waitForPid(join(workspace, 'build/pid'));
  worker.kill('SIGKILL');
  await waitForExit(pid);
  expect(await runCommand('ls')).toMatch(/^\[The previous shell was lost.*\/build\.\]\npid$/);
  expect(await runCommand('ls')).toBe('pid');
});

test('does not reuse a shell that another worker has replaced', async () => {
  const first = createShell();
  const second = createShell({ root: first.root }, first.chat);
  await first.runCommand('mkdir a b; cd a');
  await second.runCommand('cd ../b');
  expect(await first.runCommand('pwd')).toMatch(/previous shell was lost.*\n.*\/b$/);
});

test('rejects a command that depends on the variables or directory of a lost shell', async () => {
  const { runCommand, tool, workspace } = createShell();
  await runCommand('mkdir out; cd out; NAME=report');
  await tool.close();
  await expect(runCommand('touch "./${NAME}.txt"')).rejects.toThrow('not run, because it uses $NAME');
  await tool.close();
  rmSync(join(workspace, 'out'), { recursive: true });
  await expect(runCommand('touch here')).rejects.toThrow('/out is gone');
  expect(await runCommand('ls -A')).toBe('[No output]');
});

test('accepts a custom executor, and reports its spawn error', async () => {
  const { runCommand } = createShell({ executor: ({ argv }) => ['env', 'PLACE=elsewhere', ...argv] });
  expect(await runCommand('echo $PLACE')).toBe('elsewhere');
  await expect(createShell({ executor: () => ['no-such-executor'] }).runCommand('true')).rejects.toThrow(
    'no-such-executor ENOENT',
  );
});

test('throws if bubblewrap is missing or cannot create a sandbox', async () => {
  const binDirectory = createTempDirectory();
  vi.stubEnv('PATH', binDirectory);
  const { runCommand } = createShell({ executor: undefined });
  await expect(runCommand('true')).rejects.toThrow('install the bubblewrap package, or give bash() another `executor`');
  writeFileSync(join(binDirectory, 'bwrap'), '#!/bin/sh\necho No permission >&2; exit 1', { mode: 0o700 });
  await expect(runCommand('true')).rejects.toThrow('(No permission): allow user namespaces');
});

describe.skipIf(!canSandbox())('bubblewrap', () => {
  test("mounts the workspace, and hides the worker's files and process", async () => {
    const [hiddenPath, mountedPath] = [join(createTempDirectory(), 'file'), join(createTempDirectory(), 'file')];
    for (const path of [hiddenPath, mountedPath]) writeFileSync(path, 'text');
    const { runCommand, workspace } = createShell({ executor: bubblewrap({ readOnly: [mountedPath] }) });
    const paths = [hiddenPath, mountedPath, store, import.meta.filename, `/proc/${process.pid}`].join(' ');
    expect(await runCommand(`touch made; for path in ${paths}; do [ -e $path ] && echo $path; done; true`)).toBe(
      mountedPath,
    );
    expect(existsSync(join(workspace, 'made'))).toBe(true);
    await expect(runCommand(`echo more >>${mountedPath}`)).rejects.toThrow('Read-only');
    await expect(runCommand('exit 4')).rejects.toThrow('exited with code 4');
  });

  test("is the default, so the worker's environment cannot be read from /proc", async () => {
    const command = `ls -d /proc/${process.pid} ${store} 2>/dev/null; cat /proc/*/environ | grep -ac VITEST; true`;
    expect(await createShell({ executor: undefined }).runCommand(command)).toBe('0');
  });

  test('has no network access unless `network` is true', async () => {
    const server = createServer((socket) => socket.end('reached')).listen(0, '127.0.0.1');
    onTestFinished(() => void server.close());
    await once(server, 'listening');
    const command = `cat </dev/tcp/localhost/${server.address().port}`;
    await expect(createShell({ executor: bubblewrap() }).runCommand(command)).rejects.toThrow('Connection refused');
    expect(await createShell({ executor: bubblewrap({ network: true }) }).runCommand(command)).toBe('reached');
  });

  const createLimitedShell = () =>
    createShell({ executor: bubblewrap({ maxMemoryBytes: 48 * 2 ** 20, maxProcesses: 10 }) });
  // `tail` buffers its input, which has no newline, until `sleep` ends.
  const holdMemory = (megabytes) => `{ head -c ${megabytes}M /dev/zero; sleep 600; } | tail`;

  test.each([
    ['many processes', 'for i in {1..11}; do sleep 600 & done', 'limit of 10 processes'],
    ['one large process', holdMemory(64), 'memory limit of 48 MiB'],
    ['processes that are large together', `${holdMemory(30)} & ${holdMemory(30)}`, 'memory limit of 48 MiB'],
    ['temporary files', 'head -c 30M /dev/zero | tee /tmp/a >/dev/shm/b', 'memory limit of 48 MiB'],
  ])('reports the limit that %s exceed, and runs the next command', async (_name, command, limit) => {
    const { runCommand } = createLimitedShell();
    await expect(runCommand(`echo partial; ${command}`)).rejects.toThrow(
      `partial\n[The sandbox exceeded its ${limit}. The shell and its processes were killed.]`,
    );
    expect(await runCommand('echo next')).toMatch(/next$/);
  });

  test('allows `maxProcesses` processes, and counts shared pages once', async () => {
    const { runCommand } = createLimitedShell();
    const command = 'printf -v text %8000000s; mkfifo fifo; for i in {1..10}; do read <fifo & done; echo started';
    expect(await runCommand(command)).toBe('started');
  });

  test('kills a background job that exceeds a limit, and reports it with the next command', async () => {
    const { runCommand, workspace } = createLimitedShell();
    const isLocked = () => spawnSync('flock', ['-n', join(workspace, 'lock'), 'true']).status !== 0;
    await runCommand(`exec 9>lock; flock 9; { until [ -e start ]; do sleep 0.02; done; ${holdMemory(64)}; } &`);
    writeFileSync(join(workspace, 'start'), '');
    await waitUntil(() => expect(isLocked()).toBe(false));
    expect(await runCommand('echo next')).toMatch(
      /background job exceeded the sandbox's memory limit of 48 MiB.*\nnext/,
    );
  });

  test('does not count address space that a program only reserves', async () => {
    const executor = bubblewrap({ maxMemoryBytes: 128 * 2 ** 20, maxProcesses: 1, readOnly: [process.execPath] });
    const script = 'console.log(new WebAssembly.Memory({ initial: 16384 }).buffer.byteLength)';
    expect(await createShell({ executor }).runCommand(`${process.execPath} -e '${script}'`)).toBe(String(2 ** 30));
  });

  test('kills processes that left the process group', async () => {
    const { runCommand, tool, workspace } = createShell({ executor: bubblewrap() });
    const isLocked = () => spawnSync('flock', ['-n', join(workspace, 'lock'), 'true']).status !== 0;
    await runCommand('setsid flock lock sleep 600 &');
    await waitUntil(() => expect(isLocked()).toBe(true));
    await tool.close();
    await waitUntil(() => expect(isLocked()).toBe(false));
  });
});
