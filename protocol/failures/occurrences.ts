// Finds the failures in a conversation's entries.
import type { Draft } from '../journal/draft.js';
import type { Entry, NewEntry, Outcome } from '../journal/entries.js';
import type { Call, State } from '../journal/state.js';
import { EDIT_NOTE_PREFIX } from '../messages/results.js';
import type { TurnEnd } from '../outcome.js';
import type { ErrorDetail } from './error-detail.js';
import type { FailureCause } from './signature.js';

/**
 * - `open`: the turn has ended with it, and has not been retried.
 * - `reported`: the model was told of it as the call's result.
 * - `closed`: the call ran again, or the conversation has continued.
 */
export type FailureStatus = 'open' | 'reported' | 'closed';

export const FAILURE_ENTRY_TYPES = ['cause', 'threw', 'result', 'finished', 'end'] as const;
export type FailureEntry = Entry<(typeof FAILURE_ENTRY_TYPES)[number]>;

export interface Occurrence {
  entry: FailureEntry;
  /** The entry that `getFailureCause` reads: the `cause` entry of its commit, or else `entry`. */
  causeEntry: FailureEntry;
  call?: string;
}

/** The other outcomes follow from a decision, not from a fault. */
const FAILURE_OUTCOMES: Outcome[] = ['ran', 'responded', 'invalid', 'unknown'];

/** A last line in brackets, such as `[Exit code 1]`, states the cause. The output before it differs for each call. */
const STATUS_LINE = /\n(\[[A-Z][^\n\]]*\])$/;
const MAX_STATUS_CHARS = 200;

const isFailedEnding = ({ status, kind }: TurnEnd) => status !== 'completed' && kind !== 'interrupted';

export function isFailureEntry(entry: NewEntry): entry is FailureEntry {
  if (entry.type === 'result' || entry.type === 'finished') return entry.isError;
  return entry.type === 'end' ? isFailedEnding(entry.ending) : entry.type === 'threw' || entry.type === 'cause';
}

/** Stores `error` for operators. Call it before adding the entry that reports the failure, in the same commit. */
export function recordErrorDetail(draft: Draft, { id: call, tool }: Call, error: ErrorDetail): void {
  draft.add({ type: 'cause', call, content: { kind: 'tool', tool, error } });
}

/** The `seq` of each failure that `state` has not moved past, with the id of the call if one threw. */
export function getOpenFailures({ ended, calls }: State): Map<number, string | undefined> {
  const openFailures = new Map<number, string | undefined>(
    ended && isFailedEnding(ended) ? [[ended.seq, undefined]] : [],
  );
  for (const { phase, result, id } of calls) if (phase === 'threw') openFailures.set(result!, id);
  return openFailures;
}

/**
 * Returns each failure in `entries` once. `reportedSeqs` has the `threw` entries whose error became the call's result.
 * `openFailures` are those from before `entries`.
 */
export function findOccurrences(entries: NewEntry[], openFailures = new Map<number, string | undefined>()) {
  const thrownSeqs = new Map([...openFailures].map(([seq, call]) => [call, seq]));
  const occurrences: Occurrence[] = [];
  const reportedSeqs = new Set<number>();
  let previous: FailureEntry | undefined;
  for (const entry of entries.filter(isFailureEntry)) {
    const call = entry.type === 'end' ? entry.content.error?.call : entry.call;
    const related = previous && 'call' in previous && previous.call === call && previous.at === entry.at && previous;
    previous = entry;
    if (entry.type === 'cause' || (entry.type === 'end' && related && related.type === 'threw')) continue;
    const causeEntry = related && related.type === 'cause' ? related : entry;
    if (entry.type === 'threw') thrownSeqs.set(call, entry.seq);
    if ('outcome' in entry && causeEntry === entry && thrownSeqs.has(call)) reportedSeqs.add(thrownSeqs.get(call)!);
    else if (!('outcome' in entry) || FAILURE_OUTCOMES.includes(entry.outcome))
      occurrences.push({ entry, causeEntry, call });
  }
  return { occurrences, reportedSeqs };
}

export function getFailureCause(entry: FailureEntry): FailureCause {
  if (entry.type === 'cause') return entry.content;
  if (entry.type === 'threw' || entry.type === 'end') {
    const {
      kind = 'internal',
      tool,
      message = '',
    } = (entry.type === 'end' ? entry.content.error : entry.content) ?? {};
    return { kind, tool, error: { message } };
  }
  const { content = '' } = entry.content;
  const texts = typeof content === 'string' ? [content] : content.map((block) => ('text' in block ? block.text : ''));
  const outputTexts = texts.filter((text) => !text.startsWith(EDIT_NOTE_PREFIX));
  const message = STATUS_LINE.exec(outputTexts[0]?.slice(-MAX_STATUS_CHARS) ?? '')?.[1] ?? outputTexts.join('\n');
  return { kind: 'tool', tool: entry.tool, error: { message: message.replace(/^Error: /, '').slice(0, 2000) } };
}
