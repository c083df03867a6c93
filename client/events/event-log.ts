import { checkScope } from '../../operations/context.js';
import type { ConversationEvent } from '../../protocol/journal/events.js';
import { findPendingCall, type State } from '../../protocol/journal/state.js';
import type { Session } from '../session.js';
import { EventCursor } from './cursor.js';
import { followEvents, readRecordedEvents, type ScopedRecord } from './follow.js';

/** A message as the rewinds so far have left it. */
export interface MessageVersion {
  /** The id of the message itself, or of the last one that a rewind sent in its place. */
  id: string;
  /** The sequence number of its first entry. */
  seq: number;
  isSetAside: boolean;
}

/**
 * Reads a conversation's events once each, from the start or from a turn: first the recorded ones, then the live ones.
 * Its deltas are all live, so a reader takes the rest of a reply from the `reply` event.
 */
export class EventLog {
  #cursor: EventCursor;

  private constructor(
    private readonly session: Session,
    private readonly conversation: ScopedRecord,
  ) {
    this.#cursor = new EventCursor(conversation, '0', true);
  }

  /** Throws unless the conversation exists and has the fields of `scope`. */
  static async open(session: Session, id: string, scope: Record<string, unknown>): Promise<EventLog> {
    const conversation = await session.journal.getConversation(id);
    checkScope(conversation, scope);
    return new EventLog(session, { ...conversation, scope });
  }

  get id(): string {
    return this.conversation.id;
  }

  /** The state when the log was opened. */
  get state(): State {
    return this.conversation.state;
  }

  /** Skips the events before the turn that answers `messageId`. By default, skips the turns that have ended. */
  async seekToTurn(messageId?: string): Promise<void> {
    const { journal } = this.session;
    const { uuid, state } = this.conversation;
    const filter = { types: ['message'], limit: 1 } as const;
    const isQueued = messageId === undefined || state.queue.some(({ id }) => id === messageId);
    const [message] = isQueued ? [] : await journal.readEntryMetadata(uuid, { ...filter, ref: messageId });
    const turn = message?.turn ?? (isQueued && state.ended ? undefined : state.turn);
    const [firstMessage] = turn === undefined ? [] : await journal.readEntryMetadata(uuid, { ...filter, turn });
    const seq = Math.min(firstMessage?.seq ?? state.head + 1, state.queue[0]?.seq ?? Infinity);
    this.#cursor = new EventCursor(this.conversation, String(seq), true);
  }

  readRecorded(): AsyncGenerator<ConversationEvent> {
    return readRecordedEvents(this.session, this.conversation, this.#cursor);
  }

  follow(signal: AbortSignal): AsyncGenerator<ConversationEvent> {
    return followEvents(this.session, this.conversation, { signal }, this.#cursor);
  }

  /** Undefined if no message has the id `messageId`. */
  async findMessage(messageId: string): Promise<MessageVersion | undefined> {
    const { journal } = this.session;
    const { uuid } = this.conversation;
    const readMessage = (ref: string) => journal.readEntryMetadata(uuid, { ref, types: ['queued', 'message'] });
    let entries = await readMessage(messageId);
    if (entries.length === 0) return undefined;
    const rewinds = await journal.readEntryMetadata(uuid, { types: ['rewind'], after: entries[0]!.seq });
    const versionIds = [messageId];
    for (const { id, replaces } of rewinds.flatMap(({ messages }) => messages))
      if (versionIds.includes(replaces)) versionIds.push(id);
    const id = versionIds.at(-1)!;
    if (id !== messageId) entries = await readMessage(id);
    const lastEntry = entries.at(-1);
    const isSetAside =
      !lastEntry || rewinds.some(({ seq, fromTurn }) => seq > lastEntry.seq && fromTurn <= lastEntry.turn);
    return { id, seq: entries[0]?.seq ?? 0, isSetAside };
  }

  /** The content of `message`, or undefined if another message was sent after it. */
  async readIfLastMessage({ id, seq }: MessageVersion): Promise<unknown> {
    const { journal } = this.session;
    const { uuid } = this.conversation;
    const entry = await journal.getEntry(uuid, seq, 'queued', 'message');
    const [lastEntry] = await journal.readEntryMetadata(uuid, { types: ['message'], newestFirst: true, limit: 1 });
    return (this.state.queue.at(-1) ?? lastEntry)?.id === id ? entry.content : undefined;
  }

  /** The path of a file that code execution returned, and the step that has it. */
  async findSavedFile(fileId: string): Promise<{ path: string; step: number } | undefined> {
    const entries = await this.session.journal.readEntries(this.conversation.uuid, { types: ['saved'] });
    const entry = entries.findLast(({ content }) => content.fileId === fileId);
    return entry && { path: entry.content.path, step: entry.step + 1 };
  }

  /** Whether a call of this conversation or of a sub-agent has no result yet. */
  async isCallPending({ conversation, call }: { conversation: string; call: string }): Promise<boolean> {
    const owner = await this.session.journal.findConversation(conversation);
    return owner !== undefined && findPendingCall(owner.state, call) !== undefined;
  }
}
