import { randomUUID } from 'node:crypto';
import type { Storage } from '../protocol/storage.js';
import type { ToolCall } from './types.js';

export interface Session {
  readonly closed: boolean;
  /** Never throws, and may be called twice. */
  close(): void | Promise<void>;
}

interface SessionEntry<S> {
  id: string;
  session: S;
  idleTimer?: NodeJS.Timeout;
}

/**
 * This worker's open sessions, one for each conversation. The journal stores the id of the conversation's current
 * session, so a worker can detect that the session was lost, or that another worker has replaced it.
 */
export class Sessions<S extends Session> {
  readonly #entries = new Map<string, SessionEntry<S>>();

  constructor(
    private readonly kind: string,
    private readonly idleMs: number,
  ) {}

  /** Runs `callback` in the conversation's session. `wasLost` is true if a new session replaces an earlier one. */
  async runInSession<Result>(
    call: ToolCall<unknown>,
    openSession: () => S | Promise<S>,
    callback: (session: S, wasLost: boolean) => Promise<Result>,
  ): Promise<Result> {
    call.signal.throwIfAborted();
    const key = call.conversationKey;
    const storageKey = this.#storageKey;
    let entry = this.#entries.get(key);
    clearTimeout(entry?.idleTimer);
    try {
      const currentId = await call.storage(key, (texts) => texts.get(storageKey));
      if (entry && entry.id === currentId && !entry.session.closed) return await callback(entry.session, false);

      await this.closeSession(key);
      const { id } = (entry = { id: randomUUID(), session: await openSession() });
      this.#entries.set(key, entry);
      await call.storage(key, (texts) => texts.set(storageKey, id));
      return await callback(entry.session, currentId !== undefined);
    } finally {
      if (entry && entry === this.#entries.get(key))
        entry.idleTimer = setTimeout(() => this.closeSession(key), this.idleMs).unref();
    }
  }

  /** Closes this worker's session if another worker has replaced it. */
  async closeIfReplaced(conversationKey: string, storage: Storage): Promise<void> {
    const entry = this.#entries.get(conversationKey);
    if (entry && entry.id !== (await storage(conversationKey, (texts) => texts.get(this.#storageKey))))
      await this.closeSession(conversationKey);
  }

  get #storageKey(): string {
    return `${this.kind}/session`;
  }

  async closeSession(conversationKey: string): Promise<void> {
    const entry = this.#entries.get(conversationKey);
    this.#entries.delete(conversationKey);
    clearTimeout(entry?.idleTimer);
    await entry?.session.close();
  }

  async close(): Promise<void> {
    await Promise.all([...this.#entries.keys()].map((key) => this.closeSession(key)));
  }
}
