import { randomUUID } from 'node:crypto';
import { isDelta } from '../../protocol/journal/deltas.js';
import type { LiveMessage } from '../../protocol/journal/events.js';
import type { Codec } from '../codec.js';

export interface Packet {
  channel: string;
  payload: string;
}

/** Sends packets to the other processes that use the journal. Delivery is ordered but not guaranteed. */
export interface Transport {
  onPacket: (packet: Packet) => void;
  send(packets: Packet[]): Promise<void>;
  listen(channel: string): Promise<void>;
  unlisten(channel: string): void;
  close(): Promise<void>;
}

type Listener = (message: LiveMessage) => void;

// A PostgreSQL notification holds 8,000 bytes; this many characters fit however they are escaped and encrypted.
const TEXT_CHUNK_PATTERN = /.{1,800}/gsu;
const COALESCE_DELAY_MS = 15;

/** Publish/subscribe for live output. It bypasses Temporal and transactions, so subscribers slow no conversation. */
export class LiveBus {
  readonly #senderId = randomUUID().slice(0, 8);
  readonly #listeners = new Map<string, Set<Listener>>();
  #sendQueue: Packet[] = [];
  #drainPromise?: Promise<void>;
  #coalesceTimer?: NodeJS.Timeout;

  constructor(
    private readonly transport: Transport,
    private readonly codec: Codec,
  ) {
    transport.onPacket = ({ channel, payload }) => {
      if (payload.startsWith(this.#senderId) || !this.#listeners.has(channel)) return;
      let message: LiveMessage;
      try {
        message = codec.decode(payload.slice(this.#senderId.length));
      } catch {
        // Encrypted with a key that this process lacks. Trigger a journal read, which throws a catchable error.
        message = { type: 'changed', ended: true };
      }
      this.#deliver(channel, message);
    };
  }

  publish(conversation: string, message: LiveMessage): void {
    this.#deliver(conversation, message);
    for (const chunk of splitMessage(message)) {
      this.#sendQueue.push({ channel: conversation, payload: this.#senderId + this.codec.encode(chunk) });
    }
    // A step commits several times in quick succession, so delay `changed` messages to send them together.
    if (message.type === 'changed' && !message.ended)
      this.#coalesceTimer ??= setTimeout(this.#flush, COALESCE_DELAY_MS);
    else this.#flush();
  }

  readonly #flush = (): void => {
    clearTimeout(this.#coalesceTimer);
    this.#coalesceTimer = undefined;
    this.#drainPromise ??= this.#drainQueue();
  };

  /** `ready` resolves once the subscription also receives messages from other processes. */
  subscribe(conversation: string, listener: Listener): { ready: Promise<void>; stop(): void } {
    const listeners = this.#listeners.get(conversation) ?? new Set();
    this.#listeners.set(conversation, listeners.add(listener));
    return {
      ready: this.transport.listen(conversation),
      stop: () => {
        if (!listeners.delete(listener) || listeners.size > 0) return;
        this.#listeners.delete(conversation);
        this.transport.unlisten(conversation);
      },
    };
  }

  async close(): Promise<void> {
    this.#flush();
    await this.#drainPromise;
    await this.transport.close();
  }

  #deliver(conversation: string, message: LiveMessage): void {
    for (const listener of this.#listeners.get(conversation) ?? []) listener(message);
  }

  async #drainQueue(): Promise<void> {
    await new Promise(setImmediate);
    while (this.#sendQueue.length > 0) {
      const packets = this.#sendQueue;
      this.#sendQueue = [];
      // Ignore send errors: subscribers also poll the journal.
      await this.transport.send(packets).catch(() => {});
    }
    this.#drainPromise = undefined;
  }
}

function splitMessage(message: LiveMessage): LiveMessage[] {
  if (!isDelta(message)) return [message];
  return Array.from(message.text.matchAll(TEXT_CHUNK_PATTERN), ({ 0: text, index }) => ({
    ...message,
    text,
    offset: message.offset + index,
    position: (message.position ?? 0) + index,
  }));
}
