import { spawn, type ChildProcess, type SpawnOptions } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import type { Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { serve } from '@hono/node-server';
import { serveStatic } from '@hono/node-server/serve-static';
import { Hono } from 'hono';
import { createHandler } from 'longturn/http';
import { startHarness, type Script } from 'longturn/testing';
import { build } from 'vite';

const resolvePath = (path: string) => fileURLToPath(new URL(path, import.meta.url));

interface ExampleOptions {
  script: Script;
  /** An existing Temporal server. Default: a new one. */
  address?: string;
  onWorkerStart(processId: number): void;
}

/** Starts Temporal, the mock model, a worker process and a web server for the page and the API. */
export async function startChatExample({ script, address, onWorkerStart }: ExampleOptions) {
  const harness = await startHarness({ agents: [], worker: false, script, address });
  const directory = await mkdtemp(join(tmpdir(), 'longturn-chat-'));
  const stopWorker = superviseWorker({ cwd: directory, env: harness.env }, onWorkerStart);
  const outputDirectory = join(directory, 'web');
  await build({ root: resolvePath('web'), logLevel: 'error', build: { outDir: outputDirectory } });

  const handler = createHandler({
    longturn: harness.longturn,
    basePath: '/api',
    // A real application reads the user from its session, and gives `inspect` and `decide` only to its staff.
    authorize: () => ({
      by: 'user-1',
      scope: { tenant: 'demo' },
      can: ['read', 'send', 'inspect', 'decide'],
      agents: ['support'],
    }),
  });
  const app = new Hono().all('/api/*', ({ req }) => handler(req.raw)).get('*', serveStatic({ root: outputDirectory }));
  const server = serve({ fetch: app.fetch, hostname: '127.0.0.1', port: 0, overrideGlobalObjects: false }) as Server;
  await once(server, 'listening');

  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    async close() {
      server.close().closeAllConnections();
      await stopWorker();
      await Promise.all([harness.close(), rm(directory, { recursive: true })]);
    },
  };
}

/** Runs `longturn worker agent.ts`, and starts it again after a SIGKILL. Returns a function that stops it. */
function superviseWorker(options: SpawnOptions, onStart: ExampleOptions['onWorkerStart']) {
  let worker: ChildProcess;
  let isStopping = false;
  function startWorker() {
    const args = [resolvePath('../../dist/cli/main.js'), 'worker', resolvePath('agent.ts')];
    worker = spawn(process.execPath, args, { ...options, stdio: ['ignore', 'ignore', 'inherit'] });
    worker.on('exit', (_code, signal) => signal === 'SIGKILL' && !isStopping && startWorker());
    onStart(worker.pid!);
  }
  startWorker();
  return async () => {
    isStopping = true;
    if (worker.kill('SIGKILL')) await once(worker, 'exit');
  };
}
