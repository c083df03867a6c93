import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Client, Connection } from '@temporalio/client';
import { bundleWorkflowCode, DefaultLogger, NativeConnection, Worker } from '@temporalio/worker';
import { longturnPlugin } from 'longturn/worker';
import { afterAll, expect, onTestFinished, vi } from 'vitest';
import writeFileAtomic from 'write-file-atomic';

export const resolvePath = (relativePath) => fileURLToPath(new URL(relativePath, import.meta.url));

/** Polls `read` until a matcher passes. Avoids `expect.poll`, which loses its test context in concurrent tests. */
export function waitUntil(read) {
  const createMatcher = (name) => (expected) =>
    vi.waitFor(async () => expect(await read())[name](expected), { timeout: 120_000, interval: 50 });
  return Object.fromEntries(
    ['toBe', 'toBeDefined', 'toBeUndefined', 'toEqual', 'toHaveLength', 'toMatch', 'toMatchObject'].map((name) => [
      name,
      createMatcher(name),
    ]),
  );
}

export async function waitForWaitingCalls(chat, count = 1) {
  await waitUntil(async () => (await chat.status()).waiting).toHaveLength(count);
  return (await chat.status()).waiting;
}

/** The path of the fixtures' workflow bundle. The first caller builds it, in the test run's temporary directory. */
export async function getSharedBundle() {
  const path = join(dirname(process.env.TEMPORAL_CONFIG_FILE), 'composition.js');
  if (
    await mkdir(`${path}.claimed`).then(
      () => true,
      () => false,
    )
  ) {
    const workflowsPath = resolvePath('fixtures/workflows.ts');
    const { code } = await bundleWorkflowCode({ workflowsPath, logger: new DefaultLogger('ERROR') });
    await writeFileAtomic(path, code);
  }
  await waitUntil(() => existsSync(path)).toBe(true);
  return path;
}

/** Starts an application worker with the plugin until the test file ends, and returns a Temporal client. */
export async function startOwnWorker({ api, settings }, agents, temporal = {}) {
  const { address, taskQueue, store } = settings;
  const connection = await NativeConnection.connect({ address });
  const plugin = longturnPlugin({ agents, store, anthropic: api.client(), drainTime: 200 });
  const workflowBundle = { codePath: await getSharedBundle() };
  const worker = await Worker.create({ connection, taskQueue, workflowBundle, plugins: [plugin], ...temporal });
  const workerRun = worker.run();
  const client = new Client({ connection: await Connection.connect({ address }) });
  afterAll(async () => {
    worker.shutdown();
    await workerRun;
    await Promise.all([connection.close(), client.connection.close()]);
  });
  return client;
}

/** Spawns a Node process, which is killed when the test ends. */
export function startProgram(args, env) {
  const child = spawn(process.execPath, args, { env: { ...process.env, ...env } });
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr']) child[name].on('data', (chunk) => (output[name] += chunk));
  const exited = once(child, 'close').then(([code]) => code);
  const kill = (signal = 'SIGKILL') => (child.kill(signal), exited);
  onTestFinished(() => kill());
  return { output, exited, kill };
}

/** A mock API script for many conversations. `registerScript` returns a task id to send as the first message. */
export function createScriptRegistry() {
  const scripts = new Map();
  const getTaskId = ({ messages }) => messages[0].content[0].text;
  return {
    script: (request, { step }) => scripts.get(getTaskId(request))[step - 1] ?? 'Done.',
    registerScript(...steps) {
      const task = `task-${crypto.randomUUID()}`;
      scripts.set(task, steps);
      return task;
    },
    getTaskRequests: (api, task) => api.requests.map(({ body }) => body).filter((body) => getTaskId(body) === task),
  };
}
