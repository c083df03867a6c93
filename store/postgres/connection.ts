import { randomBytes } from 'node:crypto';
import type { Socket } from 'node:net';
import pTimeout from 'p-timeout';
import pg from 'pg';
import { getErrorMessage } from '../../protocol/errors.js';
import { createJournalError, type JournalFault } from '../errors.js';

export const DEFAULT_TIMEOUTS = {
  connectMs: 10_000,
  /** After this long with no traffic during a query, the server is asked whether it is executing the query. */
  silenceMs: 5000,
  /** The server ends a transaction that is idle for this long, which releases the locks of a frozen or lost process. */
  idleTransactionMs: 10_000,
  lockMs: 15_000,
  queryMs: 120_000,
};

export interface ConnectionSettings {
  /** Tried in order. */
  configs: pg.ClientConfig[];
  timeouts: typeof DEFAULT_TIMEOUTS;
}

const MAX_PREPARED_STATEMENTS = 50;

const noop = () => {};

/** One PostgreSQL connection. No query waits indefinitely, and a slow query is distinguished from a dead connection. */
export class Connection {
  readonly openedAt = performance.now();
  /** Whether a pooler is in between, so that session state such as LISTEN may not persist. */
  isPooled = false;
  /** Set once the connection is unusable. */
  failure?: Error;
  /** Prefixes each statement and so identifies its backend in `pg_stat_activity`, even through a pooler. */
  readonly #tag = `/* ${randomBytes(6).toString('hex')} */`;
  readonly #preparedStatements = new Map<string, pg.QueryConfig>();
  /** Oldest first. Queries are pipelined: each is sent without waiting for the results of earlier ones. */
  readonly #pendingQueries = new Set<{ startTime: number }>();

  private constructor(
    readonly client: pg.Client,
    private readonly settings: ConnectionSettings,
  ) {
    client.on('error', (error) => this.#fail(error));
  }

  /** Resolves once a server has answered a query, because a saturated pooler accepts a connection and then queues it. */
  static async open(settings: ConnectionSettings): Promise<Connection> {
    const { connectMs, silenceMs } = settings.timeouts;
    const errors: Error[] = [];
    for (const config of settings.configs) {
      const connection = new Connection(new pg.Client({ ...config, pipeline: true }), settings);
      try {
        const message = `connecting timed out after ${connectMs} ms`;
        await pTimeout(connection.#connect(), { milliseconds: connectMs, message });
        connection.#socket.setTimeout(silenceMs).on('timeout', () => void connection.#checkPendingQuery());
        return connection;
      } catch (error) {
        connection.#socket.destroy();
        errors.push(error as Error);
        if ((error as Error).name === 'TimeoutError') break;
      }
    }
    throw toConnectError(errors.find(({ message }) => !message.includes('does not support SSL')) ?? errors[0]!);
  }

  /** Set `isFrequent` for a statement that is worth preparing, and whose best plan does not depend on `parameters`. */
  async query<Row extends pg.QueryResultRow>(
    sql: string,
    parameters?: unknown[],
    isFrequent = false,
  ): Promise<pg.QueryResult<Row>> {
    if (this.failure) throw this.failure;
    const query = { startTime: performance.now() };
    this.#pendingQueries.add(query);
    // Send the queries of one tick in one system call.
    this.#socket.cork();
    process.nextTick(() => this.#socket.uncork());
    try {
      const statement = (isFrequent && this.#getPreparedStatement(sql)) || { text: `${this.#tag} ${sql}` };
      return await this.client.query<Row>({ ...statement, values: parameters });
    } catch (error) {
      const fault = error instanceof pg.DatabaseError ? classifyError(error) : undefined;
      // Reconnect after any outage: after a failover, this server may be a read-only standby.
      if (fault === 'outage' || (error as pg.DatabaseError).severity === 'FATAL') this.#fail(error);
      throw this.failure ?? (fault ? createJournalError(fault, error) : error);
    } finally {
      this.#pendingQueries.delete(query);
    }
  }

  /** Does not wait for the server, which may be unreachable. */
  close(): void {
    this.failure ??= createJournalError('outage', 'the connection is closed');
    this.client.end().catch(noop);
    this.#socket.destroySoon();
  }

  get #socket(): Socket {
    return this.client.connection.stream as Socket;
  }

  /** Undefined behind a pooler, which may send each transaction to another backend. */
  #getPreparedStatement(sql: string): pg.QueryConfig | undefined {
    const statements = this.#preparedStatements;
    if (!this.isPooled && !statements.has(sql) && statements.size < MAX_PREPARED_STATEMENTS)
      statements.set(sql, { name: `s${statements.size}`, text: `${this.#tag} ${sql}` });
    return statements.get(sql);
  }

  async #connect(): Promise<void> {
    await this.client.connect();
    const { rows } = await this.client.query<{ pid: number }>('select pg_backend_pid() as pid');
    // A pooler reports a process id of its own at startup.
    this.isPooled = rows[0]!.pid !== (this.client as { processID?: number }).processID;
  }

  #fail(cause: unknown, fault = classifyError(cause) ?? 'outage'): void {
    this.failure ??= createJournalError(fault, cause);
    this.#socket.destroy();
  }

  /** Fails the pending query and terminates its backend, unless the server is executing it within its timeout. */
  async #checkPendingQuery(): Promise<void> {
    const [query] = this.#pendingQueries;
    if (!query) return;
    const { connectMs, silenceMs, lockMs, queryMs } = this.settings.timeouts;
    const { bytesRead } = this.#socket;
    const monitor = await Connection.open(this.settings).catch(noop);
    const selectFromBackend = async (columns: string) => {
      const sql = `select ${columns} from pg_stat_activity where starts_with(query, $1) and state <> 'idle'`;
      const result = monitor && pTimeout(monitor.client.query(sql, [this.#tag]), { milliseconds: connectMs });
      return (await result?.catch(noop))?.rows[0] as Record<string, string | null> | undefined;
    };
    const backend = await selectFromBackend('state, wait_event_type');
    const isExecuting = backend?.state === 'active' && backend.wait_event_type !== 'Client';
    const isLockWait = backend?.wait_event_type === 'Lock';
    // The response of a query that has just finished may be in transit.
    if (!isExecuting) await new Promise((resolve) => setTimeout(resolve, silenceMs / 5));
    const elapsedMs = Math.round(performance.now() - query.startTime);
    const hasProgress = !this.#pendingQueries.has(query) || this.#socket.bytesRead > bytesRead;
    if (hasProgress || (isExecuting && elapsedMs < (isLockWait ? lockMs : queryMs))) {
      this.#socket.setTimeout(silenceMs);
    } else {
      const reason = isLockWait ? 'waiting for a lock' : isExecuting ? 'executing' : 'with no response';
      this.#fail(`a query timed out after ${elapsedMs} ms ${reason}`, isLockWait ? 'contention' : 'outage');
      // The server may never see the disconnect, and would then keep the transaction's locks.
      if (backend) await selectFromBackend('pg_terminate_backend(pid)');
    }
    monitor?.close();
  }
}

/** Classifies by SQLSTATE. An unknown error is an outage, so that a worker keeps the result that it is committing. */
function classifyError(error: unknown): JournalFault | undefined {
  const sqlState = error instanceof pg.DatabaseError ? (error.code ?? '') : '';
  if (/^(40|55P03|25P03|57014)/.test(sqlState)) return 'contention';
  if (/^(28|3D|3F|42501|42P01)/.test(sqlState)) return 'configuration';
  return /^(21|22|23|25P02|42|54)/.test(sqlState) ? undefined : 'outage';
}

function toConnectError(error: Error): Error {
  if (!/certificate/i.test(error.message) || error instanceof pg.DatabaseError)
    return createJournalError(classifyError(error) ?? 'configuration', error);
  const hint = "Set sslrootcert to the path of its CA's certificate, and use a host name that it lists";
  const message = `the server's TLS certificate fails the verification that sslmode requires (${getErrorMessage(error)}). ${hint}`;
  return createJournalError('configuration', message);
}
