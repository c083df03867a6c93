import { checkScope } from '../../operations/context.js';
import { isDelta } from '../../protocol/journal/deltas.js';
import type { ConversationEvent } from '../../protocol/journal/events.js';
import type { ConversationRecord } from '../../store/conversation.js';
import { listToolProgress } from '../../store/run-states.js';
import type { Session } from '../session.js';
import { isStreamEnd, EventCursor } from './cursor.js';
import { LiveSubscription } from './subscription.js';

export interface EventOptions {
  /** The `cursor` of the last event that you received. */
  after?: string;
  signal?: AbortSignal;
}

/** A conversation as a reader loaded it. With `scope`, reading throws at a later update that leaves the scope. */
export type ScopedRecord = ConversationRecord & { scope?: Record<string, unknown> };

const MIN_RESEND_INTERVAL_MS = 250;

/** Yields the events of the journal entries after `cursor`, and advances it. */
export async function* readRecordedEvents(
  { journal }: Session,
  { id, uuid, state, scope }: ScopedRecord,
  cursor: EventCursor,
): AsyncGenerator<ConversationEvent> {
  for await (const page of journal.readEntryPages(uuid, { after: cursor.seq - 1 })) {
    for (const entry of page) {
      if (entry.type === 'context' && entry.seq > state.head) checkScope({ id, context: entry.content.context }, scope);
      yield* cursor.emitEntry(entry);
    }
  }
}

/** Yields the latest progress of the calls that are open in `conversation`, which was read before `cursor` got there. */
export async function* readProgressEvents(
  { journal }: Session,
  conversation: ConversationRecord,
  cursor: EventCursor,
): AsyncGenerator<ConversationEvent> {
  yield* cursor.emitProgress(await listToolProgress(journal, conversation), conversation.state.turn);
}

/** Yields the events after the `after` cursor until aborted: journal entries, interleaved with live deltas. */
export async function* followEvents(
  session: Session,
  conversation: ScopedRecord,
  { after = '0', signal }: EventOptions,
  cursor = new EventCursor(conversation, after),
): AsyncGenerator<ConversationEvent> {
  const { journal } = session;
  const { uuid } = conversation;
  const subscription = new LiveSubscription(session, conversation, signal, ({ type }) => type !== 'repeat');
  let resendRequestedAt = 0;
  const requestResend = () => {
    if (Date.now() - resendRequestedAt < MIN_RESEND_INTERVAL_MS) return;
    resendRequestedAt = Date.now();
    journal.live.publish(uuid, { type: 'repeat' });
  };
  try {
    await subscription.ready;
    const types = ['reply', 'end', 'retrying'] as const;
    const [lastEntry] = await journal.readEntryMetadata(uuid, {
      until: cursor.seq - 1,
      types,
      newestFirst: true,
      limit: 1,
    });
    if (lastEntry && isStreamEnd(lastEntry)) cursor.lastStreamEndSeq = lastEntry.seq;
    requestResend();
    yield* readRecordedEvents(session, conversation, cursor);
    yield* readProgressEvents(session, conversation, cursor);
    for (;;) {
      const messages = await subscription.takeMessages();
      const isBehind = messages.some((message) => !isDelta(message) || message.head >= cursor.seq);
      try {
        const hasProgress = messages.some(({ type }) => type === 'progress');
        const current = hasProgress ? await journal.findConversation(conversation.id) : undefined;
        if (isBehind) yield* readRecordedEvents(session, conversation, cursor);
        if (current?.uuid === uuid) yield* readProgressEvents(session, current, cursor);
      } catch (error) {
        subscription.tolerateReadError(error);
        continue;
      }
      for (const message of messages) {
        if (isDelta(message) && !(yield* cursor.emitLiveDelta(message))) requestResend();
      }
    }
  } finally {
    subscription.stop();
  }
}
