// A rewind appends one entry, which holds the transcript's state from before a turn. The entries in between are set
// aside: they stay in the journal and count as usage, but are no part of the transcript.
import type { Draft } from './draft.js';
import type { EntryMetadata, RewindFact } from './entries.js';
import { applyEntry } from './fold.js';
import { canReplaceDefinition, createInitialState, TRANSCRIPT_FIELDS, type State } from './state.js';
import { abandonServerCalls, dropContainer } from './turns.js';

/** The sequence numbers that the `rewind` entries of a conversation have set aside. */
export class SetAsideRanges {
  /** Sorted and disjoint. `start` is inclusive, and `end` exclusive. */
  readonly #ranges: { start: number; end: number }[] = [];

  /** `entries` are in order. Those of other types are ignored. */
  constructor(entries: readonly EntryMetadata[] = []) {
    for (const entry of entries) {
      if (entry.type !== 'rewind') continue;
      while ((this.#ranges.at(-1)?.start ?? -1) >= entry.fromSeq) this.#ranges.pop();
      this.#ranges.push({ start: entry.fromSeq, end: entry.seq });
    }
  }

  has(seq: number): boolean {
    let [low, high] = [0, this.#ranges.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.#ranges[middle]!.end <= seq) low = middle + 1;
      else high = middle;
    }
    return (this.#ranges[low]?.start ?? Infinity) <= seq;
  }
}

export interface RewindRequest extends Pick<RewindFact, 'id' | 'fromTurn' | 'messages' | 'by'> {
  gate: boolean;
}

/**
 * Sets aside the turn `fromTurn` and all later ones, and returns the state from before it. `entries` are the
 * conversation's, with at least the types that a fork inherits. Requires that no turn is open and no call is pending.
 */
export function recordRewind(
  draft: Draft,
  entries: readonly EntryMetadata[],
  { gate, ...fields }: RewindRequest,
): State {
  const { state } = draft;
  const turnIndex = entries.findIndex(({ type, turn }) => type === 'turn' && turn === fields.fromTurn);
  const fromSeq = entries[turnIndex]!.seq;
  const earlierState = createInitialState();
  for (const entry of entries.slice(0, turnIndex)) applyEntry(earlierState, entry);

  const laterEntries = entries.slice(turnIndex);
  const hasCalls = laterEntries.some((entry) => entry.type === 'reply' && entry.calls.length > 0);
  // A request that failed or was aborted may have run code too.
  const mayHaveChangedContainer =
    state.container?.id !== earlierState.container?.id ||
    laterEntries.some(
      (entry) => (entry.type === 'reply' && entry.container) || (entry.type === 'end' && entry.ending.kind),
    );
  draft.add({
    type: 'rewind',
    ...fields,
    fromSeq,
    transcript: Object.fromEntries(TRANSCRIPT_FIELDS.map((name) => [name, earlierState[name]])),
    // Later turns can repeat only a call that was made.
    lastGatedTurn: gate ? (hasCalls ? Number.MAX_SAFE_INTEGER : state.turn + 1) : undefined,
    rebinds: (earlierState.thinking > 0 && (state.pin?.seq ?? 0) > fromSeq) || undefined,
    unpins: canReplaceDefinition(state) || undefined,
  });
  // The turn that was set aside may have run these calls.
  abandonServerCalls(draft);
  if (state.container && mayHaveChangedContainer) dropContainer(draft);
  return earlierState;
}
