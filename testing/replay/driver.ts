import { dependsOnContext, resolveDefinition } from '../../agent/contextual-definition.js';
import { getErrorMessage } from '../../protocol/errors.js';
import { Draft } from '../../protocol/journal/draft.js';
import type { Entry, NewEntry, NewFact } from '../../protocol/journal/entries.js';
import { getContextAt, type Export } from '../../protocol/journal/export.js';
import { recordRewind } from '../../protocol/journal/rewind.js';
import {
  findPendingCall,
  isAwaitingBackgroundCalls,
  hasRunnableCalls,
  type State,
} from '../../protocol/journal/state.js';
import { recordInterrupt, dropContainer, pinDefinition } from '../../protocol/journal/turns.js';
import type { Change } from '../../store/transaction.js';
import type { LocalConversation } from '../local/conversation.js';
import type { ReplayAgent } from './agent.js';
import {
  isAwaitingResult,
  compareDefinitions,
  compareEntries,
  createDivergence,
  normalizeEntry,
  isNondeterministic,
  type Divergence,
} from './compare.js';
import type { ReplayModel } from './model.js';

type Mutation = (draft: Draft) => unknown;
type CallEntry = Entry & { call: string; tool: string };

/** Entry types that can be committed while a request is in flight without making its reply stale. */
const NON_INVALIDATING_TYPES = ['queued', 'finished', 'compact', 'lost', 'context'];

/**
 * Iterates over the recorded entries. External input (from users, the API and tools) is injected at its recorded index.
 * The engine must produce every other entry itself, and each is compared with the recorded one.
 */
export class ReplayDriver {
  readonly #inheritedEntries: Entry[];
  readonly #expectedEntries: Entry[];
  /** Entries that the replay has committed and not yet compared. */
  readonly #actualEntries: NewEntry[] = [];
  readonly #committedEntries: NewEntry[] = [];
  #pinnedDefinition?: Entry<'pin'>['content'];
  #index = 0;

  constructor(
    private readonly recorded: Export,
    private readonly conversation: LocalConversation,
    private readonly model: ReplayModel,
    private readonly replayAgent: ReplayAgent,
  ) {
    const { entries } = recorded;
    const startIndex = entries.findLastIndex(({ type }) => type === 'fork' || type === 'imported') + 1;
    this.#inheritedEntries = entries.slice(0, startIndex);
    this.#expectedEntries = entries.slice(startIndex).filter((entry) => !isNondeterministic(entry));
  }

  readonly onCommit = ({ entries }: Change): void => {
    for (const entry of entries) {
      this.#committedEntries.push(entry);
      if (entry.type === 'pin') this.#pinnedDefinition = this.replayAgent.agent.definition = entry.content;
      else if (!isNondeterministic(entry) && !isAwaitingResult(entry)) this.#actualEntries.push(entry);
    }
  };

  async run(): Promise<Divergence | undefined> {
    const definitionDivergence = await this.#checkDefinition();
    if (definitionDivergence) return definitionDivergence;
    // A fork inherits its source's transcript without the decisions, so those entries are copied, not replayed.
    await this.conversation.commit((draft) => this.#inheritedEntries.forEach((entry) => copyEntry(draft, entry)));
    this.#actualEntries.length = 0;

    for (const [index, expected] of this.#expectedEntries.entries()) {
      this.#index = index;
      const divergence = await this.#replayEntry(expected);
      if (divergence) return divergence;
    }
    const [extraEntry] = this.#actualEntries;
    return (
      extraEntry &&
      createDivergence(
        extraEntry.step,
        'the conversation continued past the end of the export',
        null,
        normalizeEntry(extraEntry),
      )
    );
  }

  get #state(): State {
    return this.conversation.state;
  }

  async #checkDefinition(): Promise<Divergence | undefined> {
    const { userAgent } = this.replayAgent;
    const pin = this.recorded.entries.findLast((entry) => entry.type === 'pin');
    if (!userAgent || !pin) return undefined;
    const userDefinition = dependsOnContext(userAgent)
      ? await resolveDefinition(userAgent, getContextAt(this.recorded, pin.seq)).catch(getErrorMessage)
      : userAgent.definition;
    if (typeof userDefinition === 'string')
      return createDivergence(pin.step + 1, 'the definition cannot be evaluated', null, userDefinition);
    // A fork can override its agent's model.
    const model = this.#inheritedEntries.at(-1)?.type === 'fork' ? pin.content.model : userDefinition.model;
    return compareDefinitions(pin.step + 1, pin.content, { ...userDefinition, model });
  }

  async #replayEntry(expected: Entry): Promise<Divergence | undefined> {
    if (expected.type === 'pin')
      return void (await this.#commitMutation((draft) =>
        pinDefinition(draft, this.#pinnedDefinition, expected.content),
      ));
    if (isAwaitingResult(expected) && this.#actualEntries.length === 0) {
      const divergence = this.#state.ended ? undefined : await this.#advanceCall(expected as CallEntry);
      if (divergence || this.#actualEntries.length === 0) return divergence;
    }
    const divergence = this.#actualEntries.length === 0 ? await this.#produceEntry(expected) : undefined;
    const actual = this.#actualEntries.shift();
    return actual ? compareEntries(expected, actual) : divergence;
  }

  /** Triggers the action that should write `expected`. Returns a divergence if no action can. */
  async #produceEntry(expected: Entry): Promise<Divergence | undefined> {
    if (expected.type === 'rewind') {
      const { id, fromTurn, messages, lastGatedTurn } = expected;
      const request = { id, fromTurn, messages, gate: lastGatedTurn !== undefined };
      return this.#commitMutation((draft) => recordRewind(draft, this.#committedEntries, request));
    }
    const mutate = [recordInterrupt, dropContainer].find((candidate) => this.#producesNextEntries(candidate));
    if (mutate) return this.#commitMutation(mutate);
    if (expected.type === 'lost' && expected.what === 'container') return undefined;
    const commitRecordedEntry = () => this.#commitMutation((draft) => draft.add(toNewFact(expected)));
    if (this.#isExternalInput(expected)) return commitRecordedEntry();
    const isClosedByNextTurn = this.#state.ended && this.#state.queue.length > 0;
    if (!('tool' in expected) || (isClosedByNextTurn && getOutcome(expected) === 'interrupted')) {
      return this.#advanceModel(expected);
    }
    if (this.#state.ended || getOutcome(expected) === 'interrupted') return commitRecordedEntry();
    const divergence = await this.#advanceCall(expected);
    return divergence || this.#actualEntries.length > 0 ? divergence : commitRecordedEntry();
  }

  /** Whether `mutate`, applied to the current state, would write exactly the next recorded entries. */
  #producesNextEntries(mutate: Mutation): boolean {
    const next = this.#peekEntry(0)!;
    const canMatch =
      getOutcome(next) === 'interrupted' || ['inserted', 'turn', 'lost', 'message', 'end'].includes(next.type);
    if (!canMatch) return false;
    const draft = new Draft(structuredClone(this.#state), 0);
    mutate(draft);
    const matchesExpected = (entry: NewEntry, index: number) =>
      this.#peekEntry(index) && !compareEntries(this.#peekEntry(index)!, entry);
    return draft.entries.length > 0 && draft.entries.every(matchesExpected);
  }

  #isExternalInput(entry: Entry): boolean {
    const { replayAgent } = this;
    switch (entry.type) {
      case 'end': {
        const isUserAgentLimit =
          replayAgent.userAgent &&
          entry.ending.kind === 'limit' &&
          !entry.content.error?.budget &&
          !entry.content.error?.call;
        return entry.timedOut ?? (entry.ending.status !== 'completed' && !isUserAgentLimit);
      }
      // Invalid JSON in a tool call is detectable only in the stream, which is not stored.
      case 'reply':
        return !entry.kept && entry.stopReason === 'tool_use';
      case 'waiting':
        return entry.content.problem !== undefined && !replayAgent.hasUserTool(entry.tool);
      case 'result':
        if (entry.outcome === 'invalid' || entry.outcome === 'forbidden') return !replayAgent.hasUserTool(entry.tool);
        return entry.outcome === 'denied' || entry.outcome === 'responded';
      default:
        return [
          'queued',
          'decision',
          'escalation',
          'finished',
          'retry',
          'rerun',
          'context',
          'compact',
          'summary',
          'lost',
          'restored',
          'repair',
        ].includes(entry.type);
    }
  }

  /** Runs a call's validation and approval check until it writes an entry or waits for its recorded result. */
  async #advanceCall(expected: CallEntry): Promise<Divergence | undefined> {
    const reportBlocked = (reason: string) =>
      createDivergence(expected.step, `the call to ${expected.tool} went otherwise`, normalizeEntry(expected), reason);
    const findCall = () => findPendingCall(this.#state, expected.call);
    if (!findCall() || (!findCall()!.wait && !hasRunnableCalls(this.#state)))
      return reportBlocked('the call is not pending');
    // An update of the context withdraws the approval request of a tool that it disables.
    if (findCall()!.wait && getOutcome(expected) === 'forbidden')
      await this.conversation.runToolActivity(expected.call);
    while (this.#actualEntries.length === 0 && findCall() && !findCall()!.wait) {
      this.replayAgent.prepareCall(expected);
      const { head } = this.#state;
      await this.conversation.runToolActivity(expected.call);
      if (this.#state.head === head) return reportBlocked('the call makes no progress');
    }
    if (this.#actualEntries.length > 0) return undefined;
    if (findCall()?.wait?.reason === 'approval') return reportBlocked('it waits for approval');
    const wasRun =
      expected.type === 'threw' || isAwaitingResult(expected) || ['ran', 'unknown'].includes(getOutcome(expected));
    return wasRun ? undefined : reportBlocked('it would run');
  }

  async #advanceModel(expected: Entry): Promise<Divergence | undefined> {
    const { model } = this;
    const reportBlocked = (reason: string) =>
      createDivergence(expected.step, 'the conversation continued differently', normalizeEntry(expected), reason);
    // In the recorded run the request in flight failed here, and its retry included the input queued since.
    if (expected.type !== 'reply') await model.abortRequest();
    while (this.#actualEntries.length === 0) {
      const { ended, queue } = this.#state;
      if (ended && queue.length === 0) return reportBlocked('the turn has ended');
      if (!ended && (hasRunnableCalls(this.#state) || isAwaitingBackgroundCalls(this.#state)))
        return reportBlocked('calls are still pending');
      if (!model.hasRequestInFlight) {
        if (!(await this.#runModelActivity())) return reportBlocked('the conversation makes no progress');
      } else if (expected.type !== 'reply') return reportBlocked('the model is called');
      else {
        const nextEntry = [1, 2].map((offset) => this.#peekEntry(offset)).find((entry) => entry?.type !== 'inserted');
        this.replayAgent.prepareReply(expected, nextEntry?.type === 'end' ? nextEntry : undefined);
        await model.sendReply(expected.content);
      }
    }
    return undefined;
  }

  async #commitMutation(mutate: Mutation): Promise<undefined> {
    const { model } = this;
    let offset = 0;
    while (NON_INVALIDATING_TYPES.includes(this.#peekEntry(offset)?.type ?? '')) offset++;
    const wasInFlight = offset > 0 && this.#peekEntry(offset)?.type === 'reply';
    const canCallModel = () =>
      !this.#state.ended && !hasRunnableCalls(this.#state) && !isAwaitingBackgroundCalls(this.#state);
    if (wasInFlight && this.#peekEntry(0)!.type !== 'lost') {
      while (!model.hasRequestInFlight && canCallModel() && this.#actualEntries.length === 0)
        if (!(await this.#runModelActivity())) break;
    }
    const { revision } = this.#state;
    await this.conversation.commit(mutate);
    if (this.#state.revision !== revision) await model.abortRequest();
    return undefined;
  }

  /** Returns whether the activity wrote an entry, sent a request or led to a decision. */
  async #runModelActivity(): Promise<boolean> {
    const { conversation, model } = this;
    const { head } = this.#state;
    const hadAction = conversation.hasAction;
    await model.runActivity(conversation);
    return this.#state.head > head || model.hasRequestInFlight || conversation.hasAction !== hadAction;
  }

  #peekEntry(offset: number): Entry | undefined {
    return this.#expectedEntries[this.#index + offset];
  }
}

function getOutcome(entry: Entry): string {
  return 'outcome' in entry ? entry.outcome : '';
}

/** Keeps the sequence number, since a later entry may refer to it. */
function copyEntry(draft: Draft, entry: Entry): void {
  draft.state.head = entry.seq - 1;
  draft.add(toNewFact(entry));
}

/** Copies `entry` without its reference to the source journal and the fields that would start a job or timer. */
function toNewFact(entry: Entry): NewFact {
  const request =
    'request' in entry
      ? entry.request && { ...entry.request, remindEveryMs: undefined, escalation: undefined }
      : undefined;
  const limits = 'limits' in entry ? { ...entry.limits, duration: undefined } : undefined;
  return { ...entry, request, limits, source: undefined, job: undefined, deadline: undefined } as unknown as NewFact;
}
