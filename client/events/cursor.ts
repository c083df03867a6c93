import { LongturnError } from '../../protocol/errors.js';
import { TOOL_INPUT_PREFIX, type DeltaEvent, type DeltaRun, type LiveDelta } from '../../protocol/journal/deltas.js';
import type { EntryMetadata, Entry } from '../../protocol/journal/entries.js';
import { getEntryEvents, type ConversationEvent, type EventBody } from '../../protocol/journal/events.js';
import { joinTextBlocks } from '../../protocol/messages/blocks.js';
import { getTag, type ConversationRecord } from '../../store/conversation.js';
import type { ToolProgress } from '../../store/run-states.js';

type EventPosition = Pick<ConversationEvent, 'turn' | 'step' | 'at'>;

const createCharCounts = (text = 0, thinking = 0, toolInput = 0) => ({ text, thinking, tool_input: toolInput });

/** Whether `entry` ends the reply stream that preceded it, by completion or failure. */
export function isStreamEnd(entry: EntryMetadata): boolean {
  return entry.type === 'reply' || entry.type === 'end' || (entry.type === 'retrying' && entry.call === undefined);
}

/** The tag makes the cursor invalid for a later conversation that reuses the id of a deleted one. */
export function formatCursor(conversation: Pick<ConversationRecord, 'uuid'>, position: number | string): string {
  return `${position}_${getTag(conversation)}`;
}

/** One reader's position in the journal and in the streaming reply. A cursor string is its serialized form. */
export class EventCursor {
  /** The `seq` of the next entry. `#eventIndex` counts the events of that entry that were already emitted. */
  seq: number;
  #eventIndex: number;
  /** The model call attempt whose deltas are being emitted. */
  #attempt: string;
  #emittedChars: ReturnType<typeof createCharCounts>;
  /** The `seq` of the last entry that ended a stream. A live delta with a lower `head` is stale. */
  lastStreamEndSeq = 0;
  /** The JSON of the last progress value that was emitted, by call id. */
  readonly #emittedProgress = new Map<string, string>();

  /** A cursor that was stored under format 1 has no tag, and is accepted. */
  constructor(
    private readonly conversation: Pick<ConversationRecord, 'id' | 'uuid'>,
    cursor: string,
    /** If set, the deltas that a reply has beyond the live ones are not emitted. */
    private readonly hasOnlyLiveDeltas = false,
  ) {
    const [, seq, index = 0, attempt = '', charCounts = '0', tag] =
      /^(\d{1,9})(?:\.(\d{1,9}))?(?:~(\w{1,40})\.(\d{1,9}(?:\.\d{1,9}\.\d{1,9})?))?(?:_([\da-f]{8}))?$/.exec(cursor) ??
      [];
    if (seq === undefined) {
      const message = `\`after\` must be the \`cursor\` of an event; got ${JSON.stringify(cursor)}.`;
      throw new LongturnError('invalid_input', message);
    }
    if (tag !== undefined && tag !== getTag(conversation)) {
      const message =
        'The cursor belongs to another conversation, or to a deleted one with this id. Read from the start.';
      throw new LongturnError('invalid_input', message);
    }
    [this.seq, this.#eventIndex] = [Number(seq), Number(index)];
    [this.#attempt, this.#emittedChars] = [attempt, createCharCounts(...charCounts.split('.').map(Number))];
  }

  /** Yields the entry's remaining events, preceded by any `reset` and deltas that correct the streamed output. */
  *emitEntry(entry: Entry): Generator<ConversationEvent> {
    if (entry.seq > this.seq) [this.seq, this.#eventIndex] = [entry.seq, 0];
    if (isStreamEnd(entry)) {
      if (this.#eventIndex === 0) yield* this.#emitRemainingDeltas(entry);
      [this.lastStreamEndSeq, this.#attempt, this.#emittedChars] = [entry.seq, '', createCharCounts()];
    }
    if (entry.type === 'reply') this.#emittedProgress.clear();
    const events = getEntryEvents(entry, this.conversation.id);
    for (const body of events.slice(this.#eventIndex)) {
      if (++this.#eventIndex === events.length) [this.seq, this.#eventIndex] = [entry.seq + 1, 0];
      if (body.type !== 'progress' || this.#recordProgress(body)) yield this.#createEvent(body, entry);
    }
    [this.seq, this.#eventIndex] = [entry.seq + 1, 0];
  }

  /** Yields the values of running calls that differ from the last one emitted. They do not advance the cursor. */
  *emitProgress(values: ToolProgress[], turn: number): Generator<ConversationEvent> {
    for (const { step, at, ...body } of values)
      if (this.#recordProgress(body)) yield this.#createEvent({ type: 'progress', ...body }, { turn, step, at });
  }

  /** Returns false if `value` is the call's last emitted value. */
  #recordProgress({ call, value }: { call: string; value: unknown }): boolean {
    const json = JSON.stringify([value]);
    if (this.#emittedProgress.get(call) === json) return false;
    this.#emittedProgress.set(call, json);
    return true;
  }

  /** Yields the part of `delta` that was not emitted yet. Returns false if an earlier delta was missed. */
  *emitLiveDelta(delta: LiveDelta): Generator<ConversationEvent, boolean> {
    if (delta.head < this.lastStreamEndSeq || delta.attempt < this.#attempt) return true;
    const eventPosition = { ...delta, at: Date.now() };
    if (delta.attempt !== this.#attempt) yield* this.#switchAttempt(delta.attempt, eventPosition);
    if (delta.offset > this.#emittedChars[delta.type] || (delta.position ?? 0) > this.#totalChars) return false;
    yield* this.#emitDelta(delta, eventPosition);
    return true;
  }

  get #totalChars(): number {
    const { text, thinking, tool_input } = this.#emittedChars;
    return text + thinking + tool_input;
  }

  /** A reply does not store its calls' JSON text, so no `tool_input` is emitted. */
  *#emitRemainingDeltas(entry: Entry): Generator<ConversationEvent> {
    const eventPosition = { ...entry, step: entry.type === 'reply' ? entry.step : entry.step + 1 };
    if (entry.type !== 'reply' || !entry.kept) return yield* this.#switchAttempt('', eventPosition);
    const text = joinTextBlocks(entry.content.content);
    if (entry.attempt !== this.#attempt || this.#emittedChars.text > text.length)
      yield* this.#switchAttempt(entry.attempt, eventPosition);
    if (this.hasOnlyLiveDeltas) return;
    let offset = 0;
    for (const block of entry.content.content) {
      if (block.type !== 'thinking') continue;
      yield* this.#emitDelta({ type: 'thinking', offset, runOffset: offset, text: block.thinking }, eventPosition);
      offset += block.thinking.length;
    }
    yield* this.#emitDelta({ type: 'text', offset: 0, text }, eventPosition);
  }

  *#switchAttempt(attempt: string, eventPosition: EventPosition): Generator<ConversationEvent> {
    const hasEmittedDeltas = this.#totalChars > 0;
    [this.#attempt, this.#emittedChars] = [attempt, createCharCounts()];
    if (hasEmittedDeltas) yield this.#createEvent({ type: 'reset' }, eventPosition);
  }

  *#emitDelta(run: DeltaRun, eventPosition: EventPosition): Generator<ConversationEvent> {
    const { type, call, tool } = run;
    const emittedChars = this.#emittedChars[type];
    const text = run.text.slice(emittedChars - run.offset);
    if (!text) return;
    const startsRun = emittedChars === run.runOffset;
    this.#emittedChars[type] += text.length;
    const body: DeltaEvent =
      type === 'tool_input'
        ? { type, call: call!, tool: tool!, text: startsRun ? text.slice(TOOL_INPUT_PREFIX.length) : text }
        : { type, text, ...(startsRun && emittedChars > 0 && { afterBlock: true }) };
    yield this.#createEvent(body, eventPosition);
  }

  #createEvent(body: EventBody, { turn, step, at }: EventPosition): ConversationEvent {
    const index = this.#eventIndex > 0 ? `.${this.#eventIndex}` : '';
    const { text, thinking, tool_input } = this.#emittedChars;
    const charCounts = this.#totalChars > text ? `${text}.${thinking}.${tool_input}` : text;
    const deltas = this.#totalChars > 0 ? `~${this.#attempt}.${charCounts}` : '';
    return { ...body, cursor: formatCursor(this.conversation, `${this.seq}${index}${deltas}`), turn, step, at };
  }
}
