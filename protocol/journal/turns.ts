import { isContainerCall, createUnavailableResult } from '../messages/blocks.js';
import { createNote, MAX_MESSAGE_BYTES } from '../messages/content.js';
import { getContentBlockBetas, canRunServerCall, hasCodeExecution, type Definition } from '../messages/definition.js';
import { getModelCapabilities } from '../messages/models.js';
import type { TurnEnd, TurnError } from '../outcome.js';
import { createEmptyUsage } from '../usage.js';
import { closePendingCalls } from './calls.js';
import type { Draft } from './draft.js';
import { endTurn } from './endings.js';
import { isBusy, isAwaitingBackgroundCalls, getPendingCalls, type State } from './state.js';

/** A full queue of messages of this size is as large as one message can be. */
const SMALL_MESSAGE_BYTES = MAX_MESSAGE_BYTES / 1000;

/** Appends a library-generated note as a user message. Requires that no call is pending. */
export function appendModelNotice(draft: Draft, text: string): void {
  draft.add({ type: 'inserted', role: 'user', content: [createNote(text)] });
}

/** Appends an error result for each pending server call. Appending keeps signatures and the prompt cache valid. */
export function abandonServerCalls(draft: Draft): void {
  const { deferred } = draft.state;
  if (deferred.length === 0) return;
  draft.add({
    type: 'inserted',
    role: 'assistant',
    abandons: deferred,
    content: deferred.map(createUnavailableResult),
  });
}

/** Opens a turn for the queued messages, after closing the previous turn's pending calls. */
export function beginTurn(draft: Draft): void {
  const { ended, finishing, last } = draft.state;
  closePendingCalls(draft, 'the turn ended');
  // A pending server call gets one more turn to finish, if the previous turn ended on a limit or a transient error.
  const canFinishServerCalls =
    !finishing && last?.move !== 'resume' && (ended?.kind === 'limit' || isTransient(ended?.kind));
  if (!canFinishServerCalls) abandonServerCalls(draft);
  draft.add({ type: 'turn' });
  appendQueuedMessages(draft);
}

export function isTransient(kind: TurnEnd['kind']): boolean {
  const transientKinds = [
    'authentication',
    'billing',
    'spend_limit',
    'rate_limit',
    'overloaded',
    'api',
    'connection',
    'tool',
  ];
  return transientKinds.includes(kind ?? '');
}

/** Whether the API accepts new input: no call is pending, and no reply is paused or being resumed. */
export function canAppendInput({ calls, deferred, tail, last, finishing }: State): boolean {
  if (calls.length > 0 || deferred.length > 0) return false;
  return finishing === true || (tail !== 'paused' && last?.move !== 'resume');
}

/** Appends finished background results and queued messages to the transcript, if the API accepts new input. */
export function appendQueuedMessages(draft: Draft): void {
  const { state } = draft;
  if (!canAppendInput(state)) return;
  const finishedCalls = state.background.filter(({ phase }) => phase === 'done');
  // Tool results must come first in a user message, so after user text they need an assistant message before them.
  if (finishedCalls.length > 0 && state.tail === 'message' && state.last?.move === 'complete') {
    draft.add({
      type: 'inserted',
      role: 'assistant',
      content: [createNote('Waiting for the calls that are running.')],
    });
  }
  if (state.tail !== 'message') {
    for (const { id, result } of finishedCalls) draft.add({ type: 'delivered', call: id, source: result! });
  }
  for (const { id, seq, media, authors } of state.queue) {
    // A worker holds a request in memory, so a large message that follows another one waits for the next request.
    const followsMessage = state.tail === 'message' && !state.finishing && state.last === undefined;
    if (followsMessage && media.bytes > SMALL_MESSAGE_BYTES && state.media.bytes + media.bytes > MAX_MESSAGE_BYTES)
      return;
    draft.add({ type: 'message', id, media, authors, source: seq });
  }
}

/** Attaches earlier uploads again if the next request may start a container, which gets only the current turn's files. */
export function attachUploads(draft: Draft): void {
  const { state } = draft;
  const uploads = Object.entries(state.uploads ?? {}).flatMap(([fileId, { isAttached }]) => (isAttached ? [] : fileId));
  if (uploads.length === 0 || state.container || !canAppendInput(state)) return;
  draft.add({
    type: 'inserted',
    role: 'user',
    uploads,
    content: uploads.map((file_id) => ({ type: 'container_upload', file_id })),
  });
}

/** Leaves a turn that the model refused out of later requests, since each request that holds it is refused too. */
export function omitRefusedTurn(draft: Draft): void {
  const { turn: refusedTurn, thinking } = draft.state;
  const uploads = Object.entries(draft.state.uploads ?? {}).flatMap(([fileId, { turn }]) =>
    turn === refusedTurn ? fileId : [],
  );
  const content = { reason: 'The model refused the previous turn, so its messages are no longer sent.', changes: [] };
  draft.add({
    type: 'repair',
    cause: 'refusal',
    edits: [],
    refusedTurn,
    uploads,
    rebinds: thinking > 0 || undefined,
    content,
  });
}

/** Ends the turn, and appends queued messages without running them. Returns false if there is nothing to interrupt. */
export function recordInterrupt(draft: Draft): boolean {
  const { state } = draft;
  // A turn that failed can have calls that still run or wait.
  if (!isBusy(state) && getPendingCalls(state).length === 0) return false;
  closePendingCalls(draft, 'the user interrupted the turn');
  abandonServerCalls(draft);
  if (state.ended && state.queue.length > 0) draft.add({ type: 'turn' });
  if (state.last?.move === 'resume') draft.add({ type: 'lost', what: 'resumption' });
  for (const { id, seq, media, authors } of state.queue)
    draft.add({ type: 'message', id, media, authors, source: seq });
  const error: TurnError = { kind: 'interrupted', message: 'The turn was interrupted.', step: state.step };
  endTurn(draft, { status: 'stopped', stopReason: 'interrupted' }, { error });
  return true;
}

/** Appends a user prompt if the transcript ends in a finished reply, which the API would not continue. */
export function appendContinuationPrompt(draft: Draft): void {
  const { state } = draft;
  if (state.tail !== 'reply' || state.calls.length > 0 || isAwaitingBackgroundCalls(state)) return;
  abandonServerCalls(draft);
  const wasInvalid = state.last?.move === 'stop' && state.partial.length === 0;
  if (wasInvalid)
    appendModelNotice(draft, 'The answer does not fit the output schema. Answer again, with only the JSON.');
  else appendModelNotice(draft, 'Go on from exactly where you stopped, without repeating anything.');
}

/** Discards the container, and abandons the server calls that were running in it. */
export function dropContainer(draft: Draft, needsContainer = isContainerCall): void {
  const { state } = draft;
  draft.add({ type: 'lost', what: 'container' });
  if (state.last?.move === 'resume') draft.add({ type: 'lost', what: 'resumption' });
  if (state.deferred.some(needsContainer)) {
    closePendingCalls(draft, 'the container was lost');
    abandonServerCalls(draft);
  }
  if (state.calls.length + state.deferred.length === 0)
    appendModelNotice(draft, 'The code execution container is gone, with its files and state.');
}

/** Pins the definition `next`. Returns the number of thinking blocks that the API will drop for a changed prefix. */
export function pinDefinition(draft: Draft, pinned: Definition | undefined, next: Definition): number {
  const { state } = draft;
  if (JSON.stringify(pinned) === JSON.stringify(next)) return 0;
  const serializePrefix = ({ model, system, tools }: Definition) => JSON.stringify([model, system, tools]);
  const hasPrefixChanged = pinned !== undefined && serializePrefix(pinned) !== serializePrefix(next);
  const droppedThinkingCount =
    hasPrefixChanged && getModelCapabilities(next.model, state).hasThinkingBinding ? state.thinking : 0;
  const betas = pinned && state.step > 0 ? getContentBlockBetas(pinned) : [];
  draft.add({
    type: 'pin',
    model: next.model,
    ...(state.step > 0 && (!state.pin || state.step === state.imported?.step) && { isInitial: true }),
    ...(droppedThinkingCount > 0 && { rebinds: true }),
    ...(betas.length > 0 && { betas }),
    content: next,
  });
  if (state.container && !hasCodeExecution(next)) draft.add({ type: 'lost', what: 'container' });
  if (state.last?.move === 'resume') draft.add({ type: 'lost', what: 'resumption' });
  if (state.deferred.some((call) => !canRunServerCall(next, pinned, call))) {
    closePendingCalls(draft, 'the agent was replaced');
    abandonServerCalls(draft);
  }
  return droppedThinkingCount;
}

/** Fails the open turn, or the pending turn or compaction, so that clients that wait for it get the error. */
export function failPendingTurn(draft: Draft, error: TurnError): void {
  endPendingTurn(draft, { status: 'failed', stopReason: null }, error);
}

export function endPendingTurn(draft: Draft, ending: Omit<TurnEnd, 'kind'>, error: TurnError): void {
  const { state } = draft;
  if (state.ended && state.compact)
    return void draft.add({ type: 'summary', ok: false, usage: createEmptyUsage(), content: { blocks: [], error } });
  if (state.ended && state.queue.length > 0) beginTurn(draft);
  if (!state.ended) endTurn(draft, ending, { error });
}

/** Records the deployed agent's `limits.duration`, unless the state has that value. */
export function recordAgentDuration(draft: Draft, maxMs: number | undefined): void {
  if (draft.state.agentDurationMs !== maxMs) draft.add({ type: 'duration', maxMs });
}
