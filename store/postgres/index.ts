import { Kysely, PostgresAdapter, PostgresIntrospector, PostgresQueryCompiler, sql } from 'kysely';
import type { DatabaseConnection, Driver } from 'kysely';
import type { Backend } from '../backend.js';
import type { CachedQuery } from '../compiled-queries.js';
import { PostgresTransport } from '../live/postgres.js';
import type { Tables } from '../schema.js';
import { buildClientConfigs } from './config.js';
import { DEFAULT_TIMEOUTS, type Connection } from './connection.js';
import { ConnectionPool } from './pool.js';

export function openPostgres(url: string, timeouts = DEFAULT_TIMEOUTS): Backend {
  const pool = new ConnectionPool({ configs: buildClientConfigs(url), timeouts });
  const db = new Kysely<Tables>({
    dialect: {
      createDriver: () => createDriver(pool),
      createAdapter: () => new PostgresAdapter(),
      createQueryCompiler: () => new PostgresQueryCompiler(),
      createIntrospector: (db) => new PostgresIntrospector(db),
    },
  });
  return {
    db,
    transact: (work) => db.transaction().execute(work),
    isPostgres: true,
    transport: new PostgresTransport(pool),
    async getStorageId() {
      const { rows } = await sql<{ location: string }>`
        select oid || '/' || 'longturn_conversations'::regclass::oid as location
        from pg_database where datname = current_database()`.execute(db);
      return { location: rows[0]!.location, schemaChangeCount: 0 };
    },
    purgeDeletedContent: async () => void (await pool.query('delete from longturn_packets')),
    close: () => pool.close(),
  };
}

/** Kysely's view of a connection, from `acquireConnection` until `releaseConnection`. */
interface Lease extends DatabaseConnection {
  connection: Connection;
  isFinished?: true;
  /** Settles after the transaction's BEGIN. */
  begun?: Promise<unknown>;
  /** The statements that were sent without waiting for their results, in order. */
  unawaited: Promise<unknown>[];
}

function sendWithoutWaiting({ connection, unawaited }: Lease, ...args: Parameters<Connection['query']>) {
  const result = connection.query(...args);
  result.catch(() => {});
  unawaited.push(result);
  return result;
}

/** Throws the error of the first statement that has failed, since PostgreSQL then rejects all later ones. */
async function sendAndWait(lease: Lease, ...args: Parameters<Connection['query']>) {
  const result = sendWithoutWaiting(lease, ...args);
  for (const earlierResult of lease.unawaited.splice(0)) await earlierResult;
  return result;
}

function createDriver(pool: ConnectionPool): Driver {
  // Set for each transaction, in the round trip of BEGIN, because a pooler keeps no session settings.
  const beginSql = `begin; set local idle_in_transaction_session_timeout = ${pool.settings.timeouts.idleTransactionMs}`;
  return {
    init: async () => {},
    destroy: () => pool.close(),
    async acquireConnection() {
      const lease: Lease = {
        connection: await pool.acquire(),
        unawaited: [],
        async executeQuery({ query, sql, parameters, isFrequent, ignoresResult }: CachedQuery) {
          // Only a read is sent together with BEGIN: if that failed, a write would be committed by itself.
          if (query.kind !== 'SelectQueryNode') await lease.begun;
          if (lease.isFinished) throw new Error('Cannot run a query after its transaction has ended.');
          if (ignoresResult && lease.begun) {
            void sendWithoutWaiting(lease, sql, [...parameters], isFrequent);
            return { rows: [] };
          }
          const { rows, rowCount } = await sendAndWait(lease, sql, [...parameters], isFrequent);
          return { rows: rows as never[], numAffectedRows: BigInt(rowCount ?? 0) };
        },
        streamQuery() {
          throw new Error('streamQuery is not supported.');
        },
      };
      return lease;
    },
    async releaseConnection(lease: Lease) {
      lease.isFinished = true;
      pool.release(lease.connection);
    },
    beginTransaction: async (lease: Lease) => void (lease.begun = sendWithoutWaiting(lease, beginSql)),
    async commitTransaction(lease: Lease) {
      lease.isFinished = true;
      const { command } = await sendAndWait(lease, 'commit');
      if (command === 'ROLLBACK') throw new Error('The transaction was rolled back, because a statement in it failed.');
    },
    async rollbackTransaction(lease: Lease) {
      lease.isFinished = true;
      // Closing also rolls back. An error here would hide the one that caused the rollback.
      await lease.connection.query('rollback').catch(() => lease.connection.close());
    },
  };
}
