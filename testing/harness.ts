import { randomUUID } from 'node:crypto';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { connect, type Longturn } from '../client/index.js';
import { checkOptions } from '../protocol/options.js';
import type { Settings } from '../store/settings.js';
import { createWorker, startTemporal, type LongturnWorker, type WorkerOptions } from '../worker/index.js';
import { startStandIn, type StandIn, type StandInOptions } from './mock-api/index.js';
import { MOCK_API_OPTION_NAMES } from './mock-api/server.js';

export interface HarnessOptions extends StandInOptions {
  agents: WorkerOptions['agents'];
  /** An existing Temporal server, used with a unique task queue. Default: a new in-memory server. */
  address?: string;
  /** Default: a new SQLite file, removed on `close`. */
  store?: string;
  encryptionKeys?: string;
  /** Default: file content is stored in the journal. */
  fileStore?: string;
  /** Options for `createWorker`, or false to start without a worker. */
  worker?: Partial<WorkerOptions> | false;
}

export interface Harness extends AsyncDisposable {
  longturn: Longturn;
  /** The mock Messages API. `api.requests` lists the requests that your agent sent. */
  api: StandIn;
  /** Settings that connect another client or worker to the same journal and task queue. */
  settings: Required<Pick<Settings, 'address' | 'namespace' | 'store' | 'taskQueue'>> &
    Pick<Settings, 'encryptionKeys' | 'fileStore'>;
  /** `settings` as environment variables for a child process, with the mock API's URL and key. */
  env: Record<string, string>;
  startWorker(options?: Partial<WorkerOptions>): Promise<LongturnWorker>;
  stopWorkers(): Promise<void>;
  /** Stops the workers, client and servers. Throws if the mock API rejected a request as invalid. */
  close(): Promise<void>;
}

/**
 * Runs `options.agents` on a real Temporal server, worker and journal, against a scripted mock API.
 *
 * @example
 * const { longturn, close } = await startHarness({ agents: [support], script: [reply([text('Done.')])] });
 */
export async function startHarness(options: HarnessOptions): Promise<Harness> {
  checkOptions('startHarness()', options, {
    agents: true,
    address: true,
    store: true,
    encryptionKeys: true,
    fileStore: true,
    worker: true,
    ...MOCK_API_OPTION_NAMES,
  });
  const {
    agents,
    address,
    store,
    encryptionKeys = '',
    fileStore = '',
    worker: workerOptions,
    ...mockApiOptions
  } = options;
  const cleanups: (() => Promise<unknown>)[] = [];
  const runCleanups = async () => {
    for (const cleanup of cleanups.splice(0).reverse()) await cleanup();
  };
  try {
    const directory = await mkdtemp(join(tmpdir(), 'longturn-'));
    cleanups.push(() => rm(directory, { recursive: true, force: true }));
    const server = address === undefined ? await startTemporal() : undefined;
    cleanups.push(async () => server?.stop());
    const api = await startStandIn(mockApiOptions);
    cleanups.push(() => api.close());
    const settings = {
      address: address ?? server!.address,
      namespace: 'default',
      store: store ?? join(directory, 'journal.db'),
      taskQueue: `longturn-${randomUUID()}`,
      encryptionKeys,
      fileStore,
    };
    // Override `apiKey` and `tls`, so that the developer's own Temporal credentials are never used.
    const localSettings = { ...settings, apiKey: '', tls: false };
    const longturn = await connect(localSettings);
    cleanups.push(() => longturn.close());

    const workers: LongturnWorker[] = [];
    const stopWorkers = async () => void (await Promise.all(workers.splice(0).map((worker) => worker.shutdown())));
    cleanups.push(stopWorkers);
    const startWorker = async (overrides: Partial<WorkerOptions> = {}) => {
      const defaults = { agents, anthropic: api.client(), drainTime: 200, retry: { initialInterval: 20 } };
      const worker = await createWorker({
        ...defaults,
        platform: mockApiOptions.platform,
        batches: { linger: 200, poll: 100 },
        ...localSettings,
        ...workerOptions,
        ...overrides,
      });
      workers.push(worker);
      // If `run()` rejects, `stopWorkers` throws the error.
      worker.run().catch(() => {});
      return worker;
    };
    if (workerOptions !== false) await startWorker();

    const close = async () => {
      await runCleanups();
      if (api.rejections.length > 0)
        throw new Error(`The mock API rejected a request as invalid: ${JSON.stringify(api.rejections[0])}`);
    };
    const env = {
      ...api.env,
      TEMPORAL_ADDRESS: settings.address,
      TEMPORAL_NAMESPACE: settings.namespace,
      LONGTURN_STORE: settings.store,
      LONGTURN_TASK_QUEUE: settings.taskQueue,
      LONGTURN_ENCRYPTION_KEYS: encryptionKeys,
      LONGTURN_FILE_STORE: fileStore,
    };
    return { longturn, api, settings, env, startWorker, stopWorkers, close, [Symbol.asyncDispose]: close };
  } catch (error) {
    await runCleanups();
    throw error;
  }
}
