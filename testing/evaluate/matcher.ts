import { stringify } from 'safe-stable-stringify';
import type { Outcome } from '../../protocol/journal/entries.js';
import { getAnswer, type Turn, type TurnCall } from './recording.js';
import type { CaseStatus, Difference } from './types.js';

/** The outcomes of calls that never reached their tool. */
const REJECTED_OUTCOMES: (Outcome | undefined)[] = ['invalid', 'forbidden', 'skipped'];

export const wasRejected = ({ result }: TurnCall) => REJECTED_OUTCOMES.includes(result?.outcome);

const getCallKey = ({ tool, input }: TurnCall) => stringify([tool, input]);
const describeCall = (call: TurnCall | undefined) => (call ? { tool: call.tool, input: call.input } : null);

/** Pairs the calls of a new run with the recorded ones, and collects the differences between the two runs. */
export class CallMatcher {
  status: CaseStatus = 'unchanged';
  firstDifference: Difference | null = null;
  /** The last recorded call that has a result of its tool, for each tool and input. */
  readonly #callsWithResult = new Map<string, TurnCall>();
  /** The current turn's recorded calls that the new run has not made yet, in order. */
  #remainingCalls = new Set<TurnCall>();
  #remainingCallsByKey = new Map<string, TurnCall[]>();
  #turnIndex = 0;
  /** The latest recorded call that was matched, before the current step and including it. */
  #order: { step: number; before?: TurnCall; latest?: TurnCall } = { step: 0 };

  constructor(
    private readonly recordedTurns: Turn[],
    private readonly isReadOnly: (call: TurnCall) => Promise<boolean>,
  ) {}

  startTurn(turnIndex: number): void {
    this.#turnIndex = turnIndex;
    this.#order = { step: 0 };
    this.#remainingCalls = new Set(this.recordedTurns[turnIndex]!.calls.filter(({ isServerCall }) => !isServerCall));
    this.#remainingCallsByKey = new Map();
    for (const call of this.#remainingCalls) {
      const key = getCallKey(call);
      if (!this.#remainingCallsByKey.get(key)?.push(call)) this.#remainingCallsByKey.set(key, [call]);
      if (call.result?.outcome === 'ran') this.#callsWithResult.set(key, call);
    }
  }

  /**
   * Returns the recorded call with the same tool and input. Each matches once and only in its own turn, unless it is
   * read-only: a side effect that is repeated, or made before the message that asked for it, has no recorded result.
   */
  async matchCall(call: TurnCall): Promise<TurnCall | undefined> {
    const key = getCallKey(call);
    const match = this.#remainingCallsByKey.get(key)?.shift();
    if (match) {
      this.#remainingCalls.delete(match);
      this.#checkOrder(call, match);
      return match;
    }
    const earlierCall = this.#callsWithResult.get(key);
    if (!earlierCall || !(await this.isReadOnly(call))) return undefined;
    this.addCallDifference('changed', call, `the read-only call to ${call.tool} was repeated`);
    return earlierCall;
  }

  /** Records a difference at `call`, beside the recorded call that it most probably replaces. */
  addCallDifference(status: CaseStatus, call: TurnCall, what: string, match?: TurnCall): void {
    if (this.#hasDifference(status)) return;
    const remainingCalls = [...this.#remainingCalls];
    const expected = match ?? remainingCalls.find(({ tool }) => tool === call.tool) ?? remainingCalls[0];
    this.#addDifference(status, call.step, what, describeCall(expected), describeCall(call));
  }

  /** Compares the end of the current turn, which the new run reached at `step`. */
  async finishTurn(actual: Pick<Turn, 'end'>, step: number, wasCutOff: boolean): Promise<void> {
    for (const call of this.#remainingCalls) {
      const hadNoEffect = wasRejected(call) || call.result?.outcome === 'denied' || (await this.isReadOnly(call));
      const what = `the recorded call to ${call.tool} was not made`;
      this.#addDifference(hadNoEffect ? 'changed' : 'diverged', step, what, describeCall(call), null);
    }
    if (wasCutOff) return;
    const [expectedAnswer, actualAnswer] = [this.recordedTurns[this.#turnIndex]!, actual].map(getComparedAnswer);
    if (stringify(expectedAnswer) !== stringify(actualAnswer))
      this.#addDifference('changed', step, 'the answer differs', expectedAnswer, actualAnswer);
  }

  /** The calls of one step have no order, so only a call that follows a later step's call is a difference. */
  #checkOrder(call: TurnCall, match: TurnCall): void {
    const order = this.#order;
    if (order.step !== call.step) Object.assign(order, { step: call.step, before: order.latest });
    if (order.before && match.step < order.before.step) {
      const what = `the call to ${call.tool} came after that to ${order.before.tool}, not before it`;
      this.addCallDifference('changed', call, what, match);
    }
    if (match.step > (order.latest?.step ?? 0)) order.latest = match;
  }

  #hasDifference(status: CaseStatus): boolean {
    return this.status === status || this.status === 'diverged';
  }

  /** Keeps the first difference of the most severe status, since that one explains the status. */
  #addDifference(status: CaseStatus, step: number, what: string, expected: unknown, actual: unknown): void {
    if (this.#hasDifference(status)) return;
    this.status = status;
    this.firstDifference = { turn: this.#turnIndex + 1, step, what, expected, actual };
  }
}

function getComparedAnswer(turn: Pick<Turn, 'end'>): unknown {
  const { status, text, output, error } = getAnswer(turn);
  if (status !== 'completed') return { status, kind: error?.kind };
  return output === undefined ? text.trim() : output;
}
