import { isDeepStrictEqual } from 'node:util';
import type { Entry, NewEntry } from '../../protocol/journal/entries.js';
import type { Export } from '../../protocol/journal/export.js';
import { getToolKey, type Definition } from '../../protocol/messages/definition.js';
import { computeChecksum } from '../../store/export.js';

/** The first difference between the replay and the export. */
export interface Divergence {
  step: number;
  what: string;
  expected: unknown;
  actual: unknown;
}

export function createDivergence(step: number, what: string, expected: unknown, actual: unknown): Divergence {
  return { step, what, expected: expected ?? null, actual: actual ?? null };
}

/** Whether the entry records attempts, worker activity, charges, reminders or sub-agents' waits, which vary between runs of a conversation. */
export function isNondeterministic(entry: NewEntry): boolean {
  // It depends on the agent's `repair`, and changes only what is sent.
  if (entry.type === 'repair') return entry.cause === 'refusal';
  // It depends on the clock and on prices, and an export of an earlier version has none.
  if (entry.type === 'inserted') return entry.limitNotice !== undefined;
  return [
    'scheduled',
    'unscheduled',
    'duration',
    'run_state',
    'progress',
    'response',
    'error',
    'started',
    'cause',
    'retrying',
    'late',
    'charged',
    'discarded',
    'cancelled',
    'reminder',
    'relayed',
    'repin',
    'repinned',
    'budget',
    'files',
    'workspace',
    'saved',
    'unsaved',
  ].includes(entry.type);
}

/** Whether the entry records a call that waits for its result, as opposed to an approval. */
export function isAwaitingResult(entry: NewEntry): boolean {
  return entry.type === 'waiting' && entry.reason !== 'approval';
}

/** Returns the fields that must match in both runs. Omits timestamps, prices and text that Longturn generates. */
export function normalizeEntry(entry: NewEntry): Record<string, unknown> {
  return JSON.parse(JSON.stringify({ type: entry.type, ...getComparedFields(entry) })) as Record<string, unknown>;
}

function getComparedFields(entry: NewEntry): object {
  switch (entry.type) {
    case 'queued':
    case 'message':
      return { id: entry.id };
    case 'reply': {
      const { stopReason, move, kept, calls, deferred } = entry;
      return { stopReason, move, kept, calls: calls.map(({ call }) => call), deferred: deferred.map(({ id }) => id) };
    }
    case 'inserted':
      return { role: entry.role, abandons: entry.abandons?.map(({ id }) => id) };
    case 'waiting':
      return {
        tool: entry.tool,
        call: entry.call,
        reason: entry.reason,
        input: entry.content.rawInput ?? entry.content.input,
        roles: entry.request?.roles.length ? entry.request.roles : undefined,
        quorum: entry.request?.quorum === 1 ? undefined : entry.request?.quorum,
      };
    case 'threw':
      return { tool: entry.tool, call: entry.call, error: entry.content.message };
    case 'result':
    case 'finished': {
      const { tool, call, outcome, isError, content } = entry;
      return { tool, call, outcome, isError, content: outcome === 'ran' ? content.content : undefined };
    }
    case 'end':
      return { ...entry.ending, text: entry.content.text, output: entry.content.output };
    default:
      return 'call' in entry ? { call: entry.call } : {};
  }
}

export function compareEntries(expected: Entry, actual: NewEntry): Divergence | undefined {
  // Equal fields need no normalization, which copies each result.
  if (expected.type === actual.type && isDeepStrictEqual(getComparedFields(expected), getComparedFields(actual)))
    return undefined;
  const [recorded, replayed] = [normalizeEntry(expected), normalizeEntry(actual)];
  if (isDeepStrictEqual(recorded, replayed)) return undefined;
  const what =
    'tool' in expected
      ? `the call to ${expected.tool} went otherwise`
      : actual.type === 'end'
        ? 'the turn ended differently'
        : 'the conversation continued differently';
  return createDivergence(expected.step, what, recorded, replayed);
}

export function compareDefinitions(step: number, pinned: Definition, current: Definition): Divergence | undefined {
  const getDefinitionParts = ({ tools = [], system, ...parameters }: Definition) =>
    new Map<string, unknown>([
      ['the system prompt', system],
      ...tools.map((tool) => [`the tool ${getToolKey(tool)}`, tool] as const),
      ['the order of the tools', tools.map(getToolKey)],
      ...Object.entries(parameters).map(([name, value]) => [`the parameter ${name}`, value] as const),
    ]);
  const [pinnedParts, currentParts] = [getDefinitionParts(pinned), getDefinitionParts(current)];
  const changedKeys = [...pinnedParts.keys(), ...currentParts.keys()].filter(
    (key) => !isDeepStrictEqual(pinnedParts.get(key), currentParts.get(key)),
  );
  const changedKey = changedKeys.find((key) => key !== 'the order of the tools') ?? changedKeys[0];
  return changedKey === undefined
    ? undefined
    : createDivergence(step, `${changedKey} changed`, pinnedParts.get(changedKey), currentParts.get(changedKey));
}

/** Detects edited or missing entries by checksum, since a replay accepts any recorded message or result as input. */
export function findChecksumMismatch({ entries, checksums }: Export): Divergence | undefined {
  if (!checksums) return undefined;
  const actual = entries.map(computeChecksum);
  const mismatchIndex = actual.findIndex((checksum, index) => checksum !== checksums[index]);
  if (mismatchIndex < 0 && actual.length === checksums.length) return undefined;
  const index = mismatchIndex < 0 ? actual.length : mismatchIndex;
  const entry = entries[index];
  const what = entry
    ? `entry ${entry.seq} (${entry.type}) does not match its checksum`
    : 'the last entries are missing';
  return createDivergence((entry ?? entries.at(-1)!).step, what, checksums[index], actual[index]);
}
