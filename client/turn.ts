import { DELTA_TYPES } from '../protocol/journal/deltas.js';
import type { Entry } from '../protocol/journal/entries.js';
import type { ConversationEvent } from '../protocol/journal/events.js';
import { checkOptions } from '../protocol/options.js';
import type { TurnResult } from '../protocol/outcome.js';
import type { ConversationRecord } from '../store/conversation.js';
import { findTurnEnd, locateMessage, toTurnResult } from '../store/turns.js';
import { EventCursor } from './events/cursor.js';
import { followEvents, type EventOptions, type ScopedRecord } from './events/follow.js';
import { waitForValue } from './events/subscription.js';
import type { Session } from './session.js';

export type { TurnResult };

export interface TurnSource<Output> {
  session: Session;
  loadConversation(): Promise<ScopedRecord>;
  parseOutput?(text: string): Promise<Output>;
  /** The `seq` of the first entry that `events()` reads. Default: that of the turn's message. */
  startSeq?: number;
}

const REPLY_EVENT_TYPES = new Set<ConversationEvent['type']>([...DELTA_TYPES, 'reset', 'reply', 'end']);

/** The turn that answers one message. A message that steered a running turn shares that turn. */
export class Turn<Output = unknown> {
  readonly #source: TurnSource<Output>;

  constructor(
    /** The message's id: its `key`, if it was sent with one. */
    readonly id: string,
    source: TurnSource<Output>,
  ) {
    this.#source = source;
  }

  /** Waits for the turn to end, including any approvals. Also resolves if the turn failed or stopped. */
  async result(options: { signal?: AbortSignal } = {}): Promise<TurnResult<Output>> {
    checkOptions('result()', options, { signal: true });
    const { session, loadConversation, parseOutput } = this.#source;
    const conversation = await loadConversation();
    const end = await waitForValue(session, conversation, () => this.#findEndEntry(conversation), options.signal);
    const result = toTurnResult(conversation.id, end) as TurnResult<Output>;
    // Parse again with the client's schema, since transformed values (such as a Date) may not survive JSON.
    return parseOutput && 'output' in result ? { ...result, output: await parseOutput(result.text) } : result;
  }

  /** The turn's events from its start, or from a cursor, up to its end. */
  async *events(options: EventOptions = {}): AsyncGenerator<ConversationEvent> {
    checkOptions('events()', options, { after: true, signal: true });
    const { after, signal } = options;
    const { session, loadConversation, startSeq } = this.#source;
    const conversation = await loadConversation();
    const { first, queued, appended } = await locateMessage(session.journal, conversation, this.id);
    const startCursor = after ?? String(startSeq ?? first.seq);
    const isPastEnd = async (cursor: string) =>
      ((await this.#findEndEntry(conversation))?.seq ?? Infinity) < new EventCursor(conversation, cursor).seq;
    if (after !== undefined && (await isPastEnd(after))) return;
    let isAppended = appended !== undefined && appended.seq < new EventCursor(conversation, startCursor).seq;
    let isScheduled =
      first.type === 'scheduled' && (queued?.seq ?? Infinity) >= new EventCursor(conversation, startCursor).seq;
    for await (const event of followEvents(session, conversation, { after: startCursor, signal })) {
      // Until a scheduled message is queued, all other events belong to other turns.
      if (isScheduled && !('id' in event && event.id === this.id)) continue;
      if (isScheduled && event.type === 'unscheduled') return yield event;
      isScheduled &&= event.type !== 'queued';
      isAppended ||= event.type === 'message' && event.id === this.id;
      // While this message is queued, skip replies to earlier messages, but yield the tool events that delay it.
      if (!isAppended && REPLY_EVENT_TYPES.has(event.type)) continue;
      yield event;
      if (event.type === 'end' && (await isPastEnd(event.cursor))) return;
    }
  }

  #findEndEntry(conversation: ConversationRecord): Promise<Entry<'end'> | undefined> {
    return findTurnEnd(this.#source.session.journal, conversation, this.id);
  }
}
