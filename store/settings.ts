import { existsSync, lstatSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import type { ConnectionOptions } from '@temporalio/client';
import { LongturnError } from '../protocol/errors.js';
import type { OptionNames } from '../protocol/options.js';

/** What workers and clients must agree on. Each falls back on the environment variable that it names. */
export interface Settings {
  /**
   * `LONGTURN_STORE`: a SQLite file or a `postgres://` URL. Default: `.longturn/journal.db`, in the working directory
   * or an ancestor.
   */
  store?: string;
  /** `LONGTURN_ENCRYPTION_KEYS`: `id:base64,id:base64`. The first encrypts; all decrypt. */
  encryptionKeys?: string;
  /**
   * `LONGTURN_FILE_STORE`: `s3://[KEY:SECRET@]BUCKET[/PREFIX][?region=REGION&endpoint=URL]`, where the content of
   * conversations' files is stored. Default: in the journal.
   */
  fileStore?: string;
  /** `LONGTURN_TASK_QUEUE`. Default `longturn`. */
  taskQueue?: string;
  /** `TEMPORAL_ADDRESS`. Default: the server that `longturn dev` runs on this journal, or else `localhost:7233`. */
  address?: string;
  /** `TEMPORAL_NAMESPACE`. */
  namespace?: string;
  /** `TEMPORAL_API_KEY`. */
  apiKey?: string;
  /** `TEMPORAL_TLS*`. */
  tls?: ConnectionOptions['tls'];
  /** `TEMPORAL_PROFILE`. */
  profile?: string;
}

export const SETTING_NAMES: OptionNames<Settings> = {
  store: true,
  encryptionKeys: true,
  fileStore: true,
  taskQueue: true,
  address: true,
  namespace: true,
  apiKey: true,
  tls: true,
  profile: true,
};

export const DEFAULT_STORE = join('.longturn', 'journal.db');

export const IN_MEMORY_STORE = ':memory:';

export function isPostgres(store: string): boolean {
  return /^postgres(ql)?:\/\//.test(store);
}

/** Searches the working directory and its ancestors for the default journal file. */
function findStore(): string | undefined {
  const cwd = process.cwd();
  let directory = cwd;
  while (!existsSync(join(directory, DEFAULT_STORE))) {
    if (dirname(directory) === directory) return undefined;
    directory = dirname(directory);
  }
  const path = join(directory, DEFAULT_STORE);
  // Another user could create a journal in a shared directory such as /tmp, and then read every conversation.
  if (directory === cwd || !process.geteuid || lstatSync(dirname(path)).uid === process.geteuid()) return path;
  const hint = 'Set LONGTURN_STORE to it if you mean to use it, or to a file of your own.';
  throw new LongturnError('journal_unavailable', `The journal at ${path} is another user's. ${hint}`);
}

export function resolveStore({ store = process.env.LONGTURN_STORE }: Settings): string {
  if (!store) return findStore() ?? resolve(DEFAULT_STORE);
  if (isPostgres(store)) return store;
  if (store === IN_MEMORY_STORE || /^\w{2,}:\/\//.test(store)) {
    throw new LongturnError('invalid_input', 'LONGTURN_STORE must be the path of a SQLite file or a postgres:// URL.');
  }
  return resolve(store);
}

/** The store's path or URL, without credentials or query parameters. */
export function describeStore(store: string): string {
  return isPostgres(store) ? store.replace(/\/\/.*@/s, '//').replace(/\?.*/s, '') : store;
}

export function resolveTaskQueue({ taskQueue }: Settings): string {
  return taskQueue || process.env.LONGTURN_TASK_QUEUE || 'longturn';
}

export function resolveFileStore({ fileStore = process.env.LONGTURN_FILE_STORE }: Settings): string {
  return fileStore ?? '';
}

export function resolveEncryptionKeys({ encryptionKeys = process.env.LONGTURN_ENCRYPTION_KEYS }: Settings): string {
  return encryptionKeys ?? '';
}
