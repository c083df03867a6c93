// Carries out the workflow's `repair` action: sends a rejected request again with less content, until one is accepted.
import { setTimeout as sleep } from 'node:timers/promises';
import { getLimits } from '../../agent/limits.js';
import { getLimitCounters, type State } from '../../protocol/journal/state.js';
import { findReachedLimit } from '../../protocol/limits.js';
import type { Transcript } from '../../protocol/messages/transcript.js';
import { listCandidates, resolvePaths, type Candidate } from '../../protocol/repair/candidates.js';
import { createRepairDraft } from '../../protocol/repair/draft.js';
import type { Edit, RepairCause } from '../../protocol/repair/edits.js';
import { searchForCause, type Rejection } from '../../protocol/repair/search.js';
import { measureMessages, trimToFit } from '../../protocol/repair/trim.js';
import { calculateBilledUsage } from '../../protocol/usage.js';
import type { Action, StepResult } from '../../protocol/workflow-contract.js';
import { findJob } from '../../store/batches/jobs.js';
import { usesBatchCollector } from '../batch/enqueue.js';
import { getBackoffMs, retryCommit, updateConversation } from '../retries.js';
import type { Runtime } from '../runtime.js';
import { findSizeFailure } from './preflight.js';
import { recordDiscardedReply } from './discarded-replies.js';
import { handleFailure } from './failure.js';
import { findCountTokensError, toProbeRequest } from './probes.js';
import { loadRequest, type RequestContext } from './request-context.js';
import { commitResponse } from './response.js';
import type { ModelResponse } from './outcome.js';
import { streamReply } from './stream.js';
import { reserveRequest, usesReservations } from './reservations.js';
import { isServerCall } from '../../protocol/messages/blocks.js';

/** Ends a repair early, with what the activity is to return. */
class RepairAbort extends Error {
  constructor(readonly result?: StepResult) {
    super('The repair was aborted.');
  }
}

/** An error that starts with a parameter's path is about that parameter, unless it also mentions content. */
const PARAMETER_PATH =
  /^(?!messages)(\w+)[\w.]*:(?!.*(block|content|message|document|image|file|pdf|tool_use|tool_result|referenc))/i;
/** A smaller request that gets a 413 is more likely to have one bad block than to be too large. */
const MIN_OVERSIZED_BYTES = 100_000;
/** A transient error is retried in place this many times, since a new attempt would buy the search's probes again. */
const MAX_REQUEST_RETRIES = 4;
const MAX_RETRY_DELAY_MS = 60_000;

/** Commits the repair together with its reply. If no request is accepted, reports the original error as final. */
export async function repairRequest(
  runtime: Runtime,
  context: RequestContext,
  strategy: Extract<Action, { type: 'repair' }>['strategy'],
): Promise<State | StepResult | undefined> {
  const { journal, cache } = runtime;
  const { conversation } = context;
  const { uuid, state, options } = conversation;
  const { content: error, paths = [] } = await journal.getEntry(uuid, state.revision, 'error');
  const transcript = (await cache.getTranscript(conversation)).clone();
  const request = await loadRequest(runtime, context);
  const rejection = { ...error, locations: resolvePaths(paths, request.messages) };
  // A sub-agent and a row of a batch job exist only to answer their one message.
  const needsMessage = options.job !== undefined || options.parent !== undefined;
  const candidates = listCandidates(transcript.messages).filter(({ origin }) => !(needsMessage && origin.isFromUser));
  // A job's dollar limit covers only the requests that the job sends.
  const hasJobLimit = options.job !== undefined && (await findJob(journal, options.job))?.max_usd != null;
  const isParameterError = (PARAMETER_PATH.exec(error.message)?.[1] ?? '') in request;
  const requests = new RepairRequests(runtime, context, transcript, error.message);
  const openCallIds = state.deferred.map(({ id }) => id);

  async function findAcceptedRequest(): Promise<boolean> {
    // Probes are direct requests, so they say nothing about an error that only a batch gives.
    if (usesBatchCollector(conversation) && (await requests.probeUnchanged(candidates, openCallIds))) return false;
    const isSmall = error.status === 413 && measureMessages(transcript.messages, 'bytes') < MIN_OVERSIZED_BYTES;
    if (strategy === 'search' || paths.length > 0 || isSmall) {
      const outcome = await searchForCause(candidates, rejection, requests, { openCallIds, blameNewest: false });
      if (outcome !== 'cumulative') return outcome === 'accepted';
    }
    const trimmed = await trimToFit(transcript.messages, candidates, rejection, (edits) =>
      requests.send(edits, 'size'),
    );
    if (!trimmed) return true;
    requests.trimEdits = trimmed.edits;
    return (
      (await searchForCause(candidates, trimmed.rejection, requests, { openCallIds, blameNewest: true })) === 'accepted'
    );
  }

  try {
    if (!hasJobLimit && !isParameterError && (await findAcceptedRequest())) return requests.state;
  } catch (thrown) {
    if (thrown instanceof RepairAbort) return thrown.result;
    throw thrown;
  }
  return handleFailure(runtime, conversation, { error, isTransient: false });
}

/** The requests of one repair. */
class RepairRequests {
  /** The conversation's state after the accepted request. */
  state?: State;
  /** The edits that make the request fit, which each later request has too. */
  trimEdits: Edit[] = [];
  /** By error message: whether token counting, which is free, reproduces that error. */
  readonly #isCountable = new Map<string, boolean>();

  constructor(
    private readonly runtime: Runtime,
    private readonly context: RequestContext,
    private readonly transcript: Transcript,
    private readonly reason: string,
  ) {}

  async send(edits: Edit[], cause: RepairCause = 'rejected'): Promise<Rejection | undefined> {
    const { runtime } = this;
    const { conversation } = this.context;
    // A batch conversation only tests the repair here. Its real request goes in the next batch.
    const isProbe = usesBatchCollector(conversation) || undefined;
    const context = { ...this.#applyEdits(edits, cause), isProbe };
    const response = await this.#sendRequest(context);
    if ('locations' in response) return response;
    if (!isProbe) return void (this.state = await commitResponse(runtime, context, response));
    await retryCommit(runtime, () =>
      updateConversation(runtime, conversation, (change) => {
        if (change.state.revision === conversation.state.revision)
          for (const entry of context.draft.entries) change.add(entry);
      }),
    );
    return undefined;
  }

  async probe(edits: Edit[], { message }: Rejection, baseEdits: Edit[]): Promise<boolean> {
    // Indexes and sizes in the message change with the edits.
    const removeNumbers = (text = '') => text.replace(/\d+/g, '');
    const countTokens = async (countedEdits: Edit[]) =>
      findCountTokensError(this.runtime, await loadRequest(this.runtime, this.#applyEdits(countedEdits)));
    if (!this.#isCountable.has(message))
      this.#isCountable.set(
        message,
        removeNumbers((await countTokens(baseEdits))?.error.message) === removeNumbers(message),
      );
    if (this.#isCountable.get(message)) {
      // Token counting rejects some content that a real request may hold, so only the same error counts as a rejection.
      const failure = await countTokens(edits);
      if (!failure || failure.rejection) return removeNumbers(failure?.error.message) !== removeNumbers(message);
    }
    return this.#sendProbe(edits);
  }

  /** Whether a probe with all the content, except the open server calls, is accepted. */
  async probeUnchanged(candidates: Candidate[], openCallIds: string[]): Promise<boolean> {
    const edits = candidates.flatMap(({ block, edit }) =>
      isServerCall(block) && openCallIds.includes(block.id) ? edit : [],
    );
    return this.#sendProbe(edits);
  }

  async #sendProbe(edits: Edit[]): Promise<boolean> {
    return !('locations' in (await this.#sendRequest({ ...this.#applyEdits(edits, 'rejected', true), isProbe: true })));
  }

  #applyEdits(edits: Edit[], cause: RepairCause = 'rejected', isProbe?: true) {
    const { context, transcript, reason, trimEdits } = this;
    const repair = { cause, reason, isProbe, edits: [...trimEdits, ...edits] };
    return { ...context, draft: createRepairDraft(context.conversation.state, transcript, repair) };
  }

  /** Throws `RepairAbort` if the request is stale, is over a limit of the turn, or fails for a cause other than content. */
  async #sendRequest(context: RequestContext, retryCount = 0): Promise<ModelResponse | Rejection> {
    const { runtime } = this;
    const { conversation, agent, draft, isProbe } = context;
    const fullRequest = await loadRequest(runtime, context);
    const request = isProbe ? toProbeRequest(fullRequest) : fullRequest;
    const { state, uuid } = (await runtime.journal.findConversation(conversation.id)) ?? {};
    if (uuid !== conversation.uuid || state?.revision !== conversation.state.revision) throw new RepairAbort();
    const { head: seq, step, revision } = state;
    const counters = getLimitCounters(getLimits(agent, state), state);
    const blockedResult = findReachedLimit(counters)
      ? { revision, counters }
      : usesReservations(runtime, conversation) && (await reserveRequest(runtime, conversation, request));
    if (blockedResult) throw new RepairAbort({ seq, step, ...blockedResult });

    const response = findSizeFailure(runtime.platform, draft!.state) ?? (await streamReply(runtime, context, request));
    if (!response) throw new RepairAbort();
    if ('error' in response) {
      const { error, rejection, isTransient, retryAfterMs = 0 } = response;
      if (isTransient && retryCount < MAX_REQUEST_RETRIES && retryAfterMs <= MAX_RETRY_DELAY_MS) {
        await sleep(Math.max(retryAfterMs, getBackoffMs(runtime.retry, retryCount + 1)));
        return this.#sendRequest(context, retryCount + 1);
      }
      const hasLostContainer = response.lostResource === 'container' && request.container !== undefined;
      const isAboutContent = rejection && !hasLostContainer && error.kind !== 'billing' && error.kind !== 'spend_limit';
      if (isAboutContent)
        return { kind: error.kind, message: error.message, locations: resolvePaths(rejection.paths, request.messages) };
      await handleFailure(runtime, conversation, { ...response, rejection: undefined });
      throw new RepairAbort();
    }
    if (isProbe)
      await recordDiscardedReply(runtime, conversation, {
        ...response,
        ...calculateBilledUsage(response.message, request.model, agent.prices),
      });
    return response;
  }
}
