import { closeSync, openSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type Database from 'better-sqlite3';
import {
  CompiledQuery,
  isAbortedTransactionError,
  markAsAbortedTransactionErrorOrThrow,
  Kysely,
  sql,
  SqliteDialect,
  type DatabaseConnection,
  type Driver,
} from 'kysely';
import { LRUCache } from 'lru-cache';
import type { Backend } from './backend.js';
import { createJournalError } from './errors.js';
import { createGroupCommitter } from './group-commit.js';
import { SqliteTransport } from './live/sqlite.js';
import { createPrivateDirectory } from './private-directory.js';
import type { Tables } from './schema.js';
import { IN_MEMORY_STORE } from './settings.js';
import { isBusyError, loadSqlite, retryWhileBusy, truncateWal } from './sqlite-library.js';

/** How often the write-ahead logs are tried again after a delete, and how many of those tries the caller waits for. */
const TRUNCATE_RETRY = { intervalMs: 100, awaitedCount: 5 };

function openDatabaseFile(path: string, synchronous: 'FULL' | 'NORMAL'): Database.Database {
  const Sqlite = loadSqlite();
  if (path === IN_MEMORY_STORE) return new Sqlite(path);
  createPrivateDirectory(dirname(path));
  try {
    // The WAL and shm files inherit this mode. Never open an existing file: closing any descriptor drops POSIX locks.
    closeSync(openSync(path, 'wx', 0o600));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error;
  }
  const database = new Sqlite(path, { timeout: 30_000 });
  enableWal(database);
  database.pragma(`synchronous = ${synchronous}`);
  database.pragma('secure_delete = ON');
  return database;
}

// Two processes that switch a new file to WAL at once get SQLITE_BUSY with no wait, whatever the timeout.
function enableWal(database: Database.Database, retriesLeft = 200): void {
  try {
    database.pragma('journal_mode = WAL');
  } catch (error) {
    if (retriesLeft === 0 || !isBusyError(error)) throw error;
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
    enableWal(database, retriesLeft - 1);
  }
}

class ImmediateTransactionDialect extends SqliteDialect {
  constructor(private readonly database: Database.Database) {
    const statements = new LRUCache<string, Database.Statement>({
      max: 200,
      memoMethod: (sql) => database.prepare(sql),
    });
    super({ database: { prepare: (sql) => statements.memo(sql), close: () => void database.close() } });
  }

  // Use BEGIN IMMEDIATE: a deferred transaction that upgrades to the write lock fails instead of waiting.
  override createDriver(): Driver {
    const driver = super.createDriver();
    const acquireConnection = driver.acquireConnection.bind(driver);
    driver.acquireConnection = async () => {
      const connection = await acquireConnection();
      // A statement is busy only outside a transaction, so reads can use the connection while it waits.
      const wait = async (delayMs: number) => {
        await driver.releaseConnection(connection);
        await sleep(delayMs);
        await acquireConnection();
      };
      return {
        executeQuery: (query) =>
          retryWhileBusy(() => connection.executeQuery<never>(query), wait).catch(throwClassified),
        streamQuery: (query) => connection.streamQuery(query),
      } satisfies DatabaseConnection;
    };
    driver.beginTransaction = async (connection) =>
      void (await connection.executeQuery(CompiledQuery.raw('begin immediate')));
    // After a full disk SQLite has rolled back by itself, and the error of a second rollback would hide the cause.
    driver.rollbackTransaction = async () => void (this.database.inTransaction && this.database.exec('rollback'));
    return driver;
  }
}

function throwClassified(error: unknown): never {
  const code = String((error as { code?: unknown }).code);
  if (/^SQLITE_(CORRUPT|NOTADB|PERM)/.test(code)) throw createJournalError('configuration', error);
  const isOutage = /^SQLITE_(BUSY|LOCKED|FULL|IOERR|READONLY|CANTOPEN|NOMEM|PROTOCOL)/.test(code);
  if (!isOutage) throw error;
  const journalError = createJournalError('outage', error);
  // The mark makes Kysely reject the transaction's later queries, each of which SQLite would commit by itself.
  if (isAbortedTransactionError(error)) markAsAbortedTransactionErrorOrThrow(journalError);
  throw journalError;
}

export function openSqlite(path: string): Backend {
  const database = openDatabaseFile(path, 'FULL');
  const liveDatabase = openDatabaseFile(path === IN_MEMORY_STORE ? path : `${path}-live`, 'NORMAL');
  const db = new Kysely<Tables>({ dialect: new ImmediateTransactionDialect(database) });
  const transport = new SqliteTransport(liveDatabase);
  // From here on, `retryWhileBusy` does the waiting.
  for (const connection of [database, liveDatabase]) connection.pragma('busy_timeout = 0');
  const { transact, waitForCommits } = createGroupCommitter(db);

  // A checkpoint that waited for another process's read would hold the write lock until that read ended.
  const truncateLogs = () =>
    db.connection().execute(async () => [database, liveDatabase].map(truncateWal).every(Boolean));
  let truncateTimer: NodeJS.Timeout | undefined;
  async function truncateLogsWhenUnused(awaitedCount: number): Promise<void> {
    if (await truncateLogs()) return void (truncateTimer = undefined);
    if (awaitedCount > 0) return sleep(TRUNCATE_RETRY.intervalMs).then(() => truncateLogsWhenUnused(awaitedCount - 1));
    clearTimeout(truncateTimer);
    // An error, as after `close`, ends the retries.
    truncateTimer = setTimeout(() => truncateLogsWhenUnused(0).catch(() => {}), TRUNCATE_RETRY.intervalMs).unref();
  }
  return {
    db,
    transact,
    close: () => waitForCommits().then(() => db.destroy()),
    isPostgres: false,
    transport,
    async getStorageId() {
      const { rows } = await sql<{ schema_version: number }>`select * from pragma_schema_version`.execute(db);
      return { location: String(statSync(path, { bigint: true }).ino), schemaChangeCount: rows[0]!.schema_version };
    },
    async purgeDeletedContent() {
      await transport.clear();
      // While a reader is known to block the checkpoint, a series of deletes does not wait for it each time.
      await truncateLogsWhenUnused(truncateTimer ? 0 : TRUNCATE_RETRY.awaitedCount);
    },
  };
}
