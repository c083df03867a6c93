import { randomUUID } from 'node:crypto';
import { LongturnError } from '../protocol/errors.js';
import { recordToolResult } from '../protocol/journal/calls.js';
import type { EntryMetadata, EntryType } from '../protocol/journal/entries.js';
import { applyEntry } from '../protocol/journal/fold.js';
import { SetAsideRanges } from '../protocol/journal/rewind.js';
import { findPendingCall, createInitialState, type State } from '../protocol/journal/state.js';
import { dropContainer, omitRefusedTurn, pinDefinition } from '../protocol/journal/turns.js';
import { DEFAULT_LIMITS } from '../protocol/limits.js';
import { buildMessageContent, buildResultContent } from '../protocol/messages/content.js';
import { createEmptyMedia } from '../protocol/messages/images.js';
import { normalizeToolResult, createResultBlock } from '../protocol/messages/results.js';
import type { ErrorKind } from '../protocol/outcome.js';
import { checkName, type ConversationRecord } from '../store/conversation.js';
import { replaceEntry, shareEntries } from '../store/lineage.js';
import type { Change, Transaction } from '../store/transaction.js';
import { pinDeployedDefinition, readPinnedDefinition } from './retry.js';
import { prepareMessage, toAuthors, type Message } from './send.js';

export interface ForkOptions {
  /** The fork shares all entries before this step, and runs the step again. Default: after the last step. */
  at?: number;
  id?: string;
  /** Who forks. Like the authors of the turn that the fork continues, they cannot approve its calls that name a role. */
  by?: string;
  /** Replaces the message that the step answered. If the step followed tool results, it is added after them. */
  message?: Message;
  /** Replacement results for calls before the step, by call id. */
  results?: Record<string, unknown>;
  model?: string;
  /** Continues with this agent's deployed definition. Name the same agent to upgrade. */
  agent?: string;
  /** Whether each call that is not `readOnly` needs approval, since the source may have made it. Default true. */
  gate?: boolean;
}

// The entry types that a fork inherits. Decisions, waits and attempts stay with the source.
export const SHARED_ENTRY_TYPES = [
  'turn',
  'message',
  'pin',
  'reply',
  'inserted',
  'lost',
  'result',
  'finished',
  'delivered',
  'end',
  'retry',
  'rewind',
  'summary',
  'repair',
  'files',
  'workspace',
  'saved',
  'fork',
] satisfies EntryType[];

const REJECTED_REQUEST_KINDS: (ErrorKind | undefined)[] = ['invalid_request', 'request_too_large', 'context_window'];

type Replacements = Map<EntryMetadata, unknown>;

/** Creates the fork and returns its id. The source must be locked, and is not changed. */
export async function forkConversation(
  tx: Transaction,
  source: ConversationRecord,
  options: ForkOptions,
): Promise<string> {
  const { at = source.state.step + 1, agent = source.agent, message, results = {}, gate = true } = options;
  const { id = `${[...source.id].slice(0, 40).join('')}-fork-${randomUUID().slice(0, 8)}` } = options;
  checkName("A conversation's id", id);
  const authors = toAuthors(options.by);
  checkGate(gate);
  if (!Number.isInteger(at) || at < 1 || at > source.state.step + 1) {
    throw new LongturnError(
      'invalid_input',
      `Conversation "${source.id}" has no step ${at}. Give a step from 1 to ${source.state.step + 1}.`,
    );
  }
  const entries = (await tx.readEntryMetadata(source.uuid, { types: SHARED_ENTRY_TYPES })).filter(
    ({ step }) => step < at,
  );
  if (entries.every(({ type }) => type === 'files'))
    throw new LongturnError('conflict', `Conversation "${source.id}" has not started, so there is nothing to fork.`);

  const replacements: Replacements = new Map();
  const setAside = new SetAsideRanges(entries);
  const currentEntries = entries.filter(({ seq }) => !setAside.has(seq));
  const replacesMessage = message !== undefined && replaceMessage(currentEntries, message, replacements);
  const state = foldWithReplacedResults(entries, setAside, results, replacements);
  // Replacement content has not been rejected, so it is sent even if the original was left out.
  const replacedSeqs = new Set([...replacements.keys()].map(({ seq }) => seq));
  for (const entry of entries) {
    if (entry.type !== 'repair' || !entry.edits.some(({ seq }) => replacedSeqs.has(seq))) continue;
    entry.edits = entry.edits.filter(({ seq }) => !replacedSeqs.has(seq));
    replacements.set(entry, (await tx.getEntry(source.uuid, entry.seq, 'repair')).content);
  }
  const { priority, batch } = source.options;
  const fork = { id: source.id, uuid: source.uuid, step: at };
  const change = await tx.createConversation({ ...source, id, agent, options: { priority, batch, fork } }, state);
  if (!change)
    throw new LongturnError('conflict', `There is already a conversation "${id}". Choose another id for the fork.`);
  const { uuid } = change.conversation;
  await shareEntries(tx, { from: source.uuid, to: uuid, until: state.head, types: SHARED_ENTRY_TYPES });
  for (const [entry, content] of replacements) await replaceEntry(tx, uuid, entry, content);

  const firstReplacedSeq = Math.min(...replacedSeqs);
  const rebinds =
    entries.some((entry) => entry.type === 'reply' && entry.thinking > 0 && entry.seq > firstReplacedSeq) || undefined;
  const hadContainer = state.container !== undefined;
  const reopens = state.ended?.status !== 'completed';
  change.add({ type: 'fork', from: source.id, reopens, gated: gate, rebinds, authors });
  completeOpenCalls(change, results, replacements);
  // The fork cannot use the source's container, which the API requires while a server call is open.
  if (hadContainer && (state.deferred.length > 0 || state.last?.move === 'resume')) dropContainer(change, () => true);
  // The fork has the source's latest context, which the definition that it inherits may predate.
  const { repin, contextSeq = 0 } = source.state;
  if (repin || contextSeq > (state.pin?.seq ?? Infinity))
    change.add({ type: 'repin', ...(at > source.state.step && repin) });
  await applyDefinitionOverrides(tx, change, options);

  // A turn that was only finishing a server call has no message of its own yet.
  const pending = state.finishing
    ? (await tx.readEntries(source.uuid, { types: ['message'], after: entries.at(-1)!.seq, limit: 1 }))[0]
    : undefined;
  const addedMessage = replacesMessage ? undefined : (message ?? pending?.content);
  if (addedMessage !== undefined && state.isRefused) omitRefusedTurn(change);
  const by = message === undefined ? pending?.authors?.[0] : options.by;
  if (addedMessage !== undefined) await prepareMessage(addedMessage, { by }).enqueue(tx, change);
  if (!state.ended) change.requestWake();
  return id;
}

export function checkGate(gate: unknown): void {
  if (typeof gate !== 'boolean')
    throw new LongturnError('invalid_input', `\`gate\` must be true or false; got ${gate}.`);
}

function replaceMessage(entries: EntryMetadata[], message: Message, replacements: Replacements): boolean {
  const trailingEntries = entries.slice(
    entries.findLastIndex(({ type }) => ['reply', 'result', 'summary'].includes(type)) + 1,
  );
  const unanswered = trailingEntries.filter((entry) => entry.type === 'message');
  const last = unanswered.pop();
  if (!last) return false;
  // A block that the API rejected would fail every later request, so also clear the messages before the rejection.
  const rejection = trailingEntries.findLast(
    (entry) => entry.type === 'end' && REJECTED_REQUEST_KINDS.includes(entry.ending.kind),
  );
  for (const entry of unanswered.filter(({ seq }) => seq < (rejection?.seq ?? 0)))
    replacements.set(Object.assign(entry, { media: createEmptyMedia() }), []);
  const { blocks, media } = buildMessageContent(message);
  replacements.set(Object.assign(last, { media }), blocks);
  return true;
}

/** Folds `entries` into a state, substituting `results` and adding each substitution to `replacements`. */
function foldWithReplacedResults(
  entries: EntryMetadata[],
  setAside: SetAsideRanges,
  results: Record<string, unknown>,
  replacements: Replacements,
): State {
  const state = createInitialState();
  for (const entry of entries) {
    if (entry.type === 'result' && !entry.running && Object.hasOwn(results, entry.call) && !setAside.has(entry.seq)) {
      const call = findPendingCall(state, entry.call)!;
      const content = buildResultContent(results[call.id], DEFAULT_LIMITS.resultChars);
      const { blocks, media, isError } = normalizeToolResult(call, { content });
      Object.assign(entry, { outcome: 'responded', isError, media, by: 'fork' });
      replacements.set(entry, { ...createResultBlock(call, blocks), ...(isError && { is_error: true }) });
    }
    applyEntry(state, entry);
  }
  return state;
}

function completeOpenCalls(change: Change, results: Record<string, unknown>, replacements: Replacements): void {
  const replacedCallIds = new Set([...replacements.keys()].map((entry) => entry.type === 'result' && entry.call));
  for (const [id, result] of Object.entries(results).filter(([id]) => !replacedCallIds.has(id))) {
    const call = findPendingCall(change.state, id);
    if (!call)
      throw new LongturnError('unknown_call', `There is no call ${id} before that step. Fork at a later step.`);
    recordToolResult(change, call, {
      outcome: 'responded',
      content: buildResultContent(result, DEFAULT_LIMITS.resultChars),
      by: 'fork',
    });
  }
  for (const call of change.state.background.filter(({ phase }) => phase !== 'done')) {
    const content = 'No result: the conversation was forked, and this call belongs to the original.';
    recordToolResult(change, call, { outcome: 'interrupted', content, isError: true });
  }
}

async function applyDefinitionOverrides(tx: Transaction, change: Change, { agent, model }: ForkOptions): Promise<void> {
  if (agent === undefined && model === undefined) return;
  if (model !== undefined) checkName('A model', model);
  const pinned = agent === undefined && !change.state.repin?.upgrade && (await readPinnedDefinition(tx, change));
  if (pinned) pinDefinition(change, pinned, { ...pinned, model: model! });
  else await pinDeployedDefinition(tx, change, model);
}
