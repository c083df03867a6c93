import type { LiveMessage } from '../../protocol/journal/events.js';
import { createUnknownConversationError, type ConversationRecord } from '../../store/conversation.js';
import { isTransientJournalError } from '../../store/errors.js';
import { listCallsWithRunState } from '../../store/run-states.js';
import type { Session } from '../session.js';

/** Live messages can be lost, so the journal is also polled at this interval. */
const POLL_INTERVAL_MS = 1000;

/** Buffers one conversation's live messages for a reader that awaits them. */
export class LiveSubscription {
  #messages: LiveMessage[] = [];
  #notify?: () => void;
  #polledAt = Date.now();
  readonly #subscription;

  constructor(
    private readonly session: Session,
    private readonly conversation: ConversationRecord,
    private readonly signal: AbortSignal | undefined,
    isRelevant: (message: LiveMessage) => boolean,
  ) {
    this.#subscription = session.journal.live.subscribe(conversation.uuid, (message) => {
      if (!isRelevant(message)) return;
      this.#messages.push(message);
      this.#notify?.();
    });
    for (const source of [signal, session.closeSignal]) source?.addEventListener('abort', this.#onAbort);
  }

  get ready(): Promise<void> {
    return this.#subscription.ready;
  }

  /** Returns the buffered messages, waiting if there are none. Throws on abort, or if the conversation is deleted. */
  async takeMessages(): Promise<LiveMessage[]> {
    this.#throwIfAborted();
    if (this.#messages.length === 0) {
      let timer: NodeJS.Timeout | undefined;
      await new Promise<void>((resolve) => {
        this.#notify = resolve;
        timer = setTimeout(resolve, POLL_INTERVAL_MS);
      });
      clearTimeout(timer);
      this.#throwIfAborted();
    }
    if (this.#messages.length === 0 || Date.now() - this.#polledAt >= POLL_INTERVAL_MS) await this.#poll();
    return this.#messages.splice(0);
  }

  /** Ignores a transient read error, which the next poll retries. Rethrows any other. */
  readonly tolerateReadError = (error: unknown): undefined => {
    if (!isTransientJournalError(error)) throw error;
  };

  stop(): void {
    this.#subscription.stop();
    for (const source of [this.signal, this.session.closeSignal]) source?.removeEventListener('abort', this.#onAbort);
  }

  readonly #onAbort = () => this.#notify?.();

  #throwIfAborted(): void {
    this.signal?.throwIfAborted();
    this.session.closeSignal.throwIfAborted();
  }

  async #poll(): Promise<void> {
    const { id, uuid } = this.conversation;
    this.#polledAt = Date.now();
    const current = await this.session.journal
      .findConversation(id)
      .catch((error) => this.tolerateReadError(error) ?? null);
    if (current === null) return void this.#messages.splice(0);
    if (current?.uuid !== uuid) throw createUnknownConversationError(id);
    this.#messages.push({ type: listCallsWithRunState(current.state).length > 0 ? 'progress' : 'changed' });
  }
}

/** Resolves with the first defined result of `read`, which is called again whenever a turn or compaction ends. */
export async function waitForValue<Value>(
  session: Session,
  conversation: ConversationRecord,
  read: () => Promise<Value | undefined>,
  signal?: AbortSignal,
): Promise<Value> {
  const subscription = new LiveSubscription(
    session,
    conversation,
    signal,
    (message) => message.type === 'changed' && message.ended === true,
  );
  try {
    await subscription.ready;
    let value = await read().catch(subscription.tolerateReadError);
    while (value === undefined)
      if ((await subscription.takeMessages()).length > 0) value = await read().catch(subscription.tolerateReadError);
    return value;
  } finally {
    subscription.stop();
  }
}
