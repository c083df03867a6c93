import type { CallIdentity } from './entries.js';

export const DELTA_TYPES = ['text', 'thinking', 'tool_input'] as const;
export type DeltaType = (typeof DELTA_TYPES)[number];

/** Starts each call's input in live messages, so that a call with no input yet has a length. Events omit it. */
export const TOOL_INPUT_PREFIX = ' ';

/** The events that carry a reply while it streams. */
export type DeltaEvent =
  /** A text delta. The reply's text is the concatenation of the step's `text` events since its last `reset`. */
  | {
      type: 'text';
      text: string;
      /** Set if another kind of block, such as a web search, is between this text and the text before it. */
      afterBlock?: true;
    }
  /** A thinking delta. `afterBlock` is set if it starts another thinking block than the first. */
  | { type: 'thinking'; text: string; afterBlock?: true }
  /** A delta of a call's input as JSON text, emitted only while the reply streams. The `call` event has the input. */
  | ({ type: 'tool_input'; text: string } & CallIdentity);

/** Consecutive characters of one block, or of consecutive text blocks. `call` and `tool` are set for `tool_input`. */
export interface DeltaRun extends Partial<CallIdentity> {
  type: DeltaType;
  /** The number of characters of this `type` before `text`. */
  offset: number;
  /** The `offset` at which the block, or the run of consecutive text blocks, starts. */
  runOffset?: number;
  /** The number of characters of all types before `text`. Absent if the worker publishes only text. */
  position?: number;
  text: string;
}

export interface LiveDelta extends DeltaRun {
  turn: number;
  step: number;
  /** The sequence number of the last entry when the request was built. */
  head: number;
  /** The attempt id. Later attempts sort after earlier ones. */
  attempt: string;
}

/** Whether an event or a live message is a delta. */
export function isDelta<Item extends { type: string }>(item: Item): item is Extract<Item, { type: DeltaType }> {
  return (DELTA_TYPES as readonly string[]).includes(item.type);
}
