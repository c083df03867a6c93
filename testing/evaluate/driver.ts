import { randomUUID } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { loadToolUse, type ToolAttempt } from '../../activities/tool/attempt.js';
import { runRule } from '../../activities/tool/approval-gate.js';
import { getLimits } from '../../agent/limits.js';
import { addContextEntry } from '../../operations/update-context.js';
import { getErrorMessage } from '../../protocol/errors.js';
import { moveToBackground, recordToolResult, type CallResultInput } from '../../protocol/journal/calls.js';
import type { NewEntry } from '../../protocol/journal/entries.js';
import type { Export } from '../../protocol/journal/export.js';
import { findPendingCall, isBusy, type Call } from '../../protocol/journal/state.js';
import { pinDefinition, recordInterrupt } from '../../protocol/journal/turns.js';
import { buildResultContent, type ResultContent } from '../../protocol/messages/content.js';
import { findClientTool, getToolKeyFromLabel } from '../../protocol/messages/definition.js';
import { decodeToolInput } from '../../protocol/schemas/decode.js';
import type { LocalConversation } from '../local/conversation.js';
import type { EvaluationAgent } from './agent.js';
import { CallMatcher, wasRejected } from './matcher.js';
import { readTurns, toRun, type Turn, type TurnCall } from './recording.js';
import type { EvaluationOptions, RunResult } from './types.js';

export interface RecordedCase extends Pick<Export, 'id' | 'context'> {
  turns: Turn[];
}

export type DriverResult = Pick<RunResult, 'status' | 'firstDifference' | 'error'> & { turns: Turn[] };

/** Why a turn stopped before its end: the recorded turn stopped there too, or a call has no result. */
type StopCause = 'cutOff' | 'unmatched';

/** Sends the recorded messages to a new conversation, and gives each of its calls a result. */
export class EvaluationDriver {
  readonly #matcher: CallMatcher;
  readonly #entries: NewEntry[] = [];
  /** The `seq` of the first message of each recorded turn. */
  readonly #turnStartSeqs = new Set<number>();
  /** The results of calls that run in the background, in the order in which they are due. */
  readonly #backgroundResults: { id: string; dueStep: number; result: CallResultInput }[] = [];

  constructor(
    private recorded: RecordedCase,
    private readonly conversation: LocalConversation,
    private readonly evaluationAgent: EvaluationAgent,
    private readonly options: Pick<EvaluationOptions, 'resolveCall' | 'runReadOnly'>,
  ) {
    this.#matcher = new CallMatcher(recorded.turns, (call) => this.#isReadOnly(call));
    conversation.onCommit = ({ entries }) => this.#entries.push(...entries);
  }

  async run(): Promise<DriverResult> {
    const error = await this.#runTurns().then(() => null, getErrorMessage);
    const { status, firstDifference } = this.#matcher;
    const turns = readTurns(this.#entries, ({ seq }) => this.#turnStartSeqs.has(seq));
    return { status: error === null ? status : 'failed', firstDifference, error, turns };
  }

  async #runTurns(): Promise<void> {
    const { conversation, recorded } = this;
    for (const [index, turn] of recorded.turns.entries()) {
      const isLast = index === recorded.turns.length - 1;
      if (!isDeepStrictEqual(turn.context, this.recorded.context)) await this.#updateContext(turn.context!);
      this.#matcher.startTurn(index);
      const stopCause = await this.#runTurn(turn, wasCutOff(turn, isLast) ? turn.steps : Infinity);
      if (stopCause === 'unmatched') return;
      const end = this.#entries.findLast((entry) => entry.type === 'end');
      if (!stopCause && end?.ending.status === 'failed') throw new Error(end.content.error?.message);
      await this.#matcher.finishTurn({ end }, conversation.state.step, stopCause === 'cutOff');
      this.#backgroundResults.length = 0;
      if (stopCause && !isLast) await conversation.commit(recordInterrupt);
    }
  }

  async #updateContext(context: RecordedCase['context']): Promise<void> {
    const { agent } = this.evaluationAgent;
    const pinned = agent.definition;
    await this.evaluationAgent.applyContext(context);
    this.recorded = { ...this.recorded, context };
    await this.conversation.commit((change) => {
      addContextEntry(change, context);
      pinDefinition(change, pinned, agent.definition);
    });
  }

  async #runTurn(turn: Turn, maxSteps: number): Promise<StopCause | undefined> {
    const { conversation } = this;
    const { compact, limits } = turn;
    if (compact) {
      await conversation.commit((draft) => draft.add({ type: 'compact', content: compact }));
      while (conversation.state.compact) await conversation.runModelActivity();
    }
    const firstStep = conversation.state.step;
    const messages = [...turn.messages];
    this.#turnStartSeqs.add(conversation.state.head + 1);
    for (;;) {
      const { state } = conversation;
      const stepCount = state.step - firstStep;
      // A message that joined the recorded turn is sent after as many steps, or once the new turn has ended.
      const afterSteps = Math.max(stepCount, isBusy(state) ? 0 : (messages[0]?.afterSteps ?? 0));
      while (messages[0] && messages[0].afterSteps <= afterSteps) {
        const { media, content } = messages.shift()!.entry;
        const fact = {
          type: 'queued',
          id: randomUUID(),
          media,
          limits: { ...limits, duration: undefined },
          content,
        } as const;
        await conversation.commit((draft) => draft.add(fact));
      }
      if (!isBusy(conversation.state)) return undefined;
      if (stepCount >= maxSteps && conversation.state.calls.length === 0) return 'cutOff';
      const { calls = [], parked } = await conversation.runModelActivity();
      let stopCause: StopCause | undefined;
      for (const { id } of calls) {
        const callStopCause = await this.#answerCall(id);
        if (stopCause !== 'unmatched') stopCause = callStopCause ?? stopCause;
      }
      if (stopCause) return stopCause;
      const isBlocked = parked !== undefined || conversation.state.calls.some(({ wait }) => wait);
      if (isBlocked && this.#backgroundResults.length === 0) return 'cutOff';
      await this.#finishBackgroundCalls(isBlocked);
      if (conversation.state.ended?.status === 'failed') return undefined;
    }
  }

  async #answerCall(id: string): Promise<StopCause | undefined> {
    const { conversation, evaluationAgent, options } = this;
    const findCall = () => (conversation.state.ended ? undefined : findPendingCall(conversation.state, id));
    const pendingCall = findCall();
    if (!pendingCall) return undefined;
    const { tool, step } = pendingCall;
    const key = getToolKeyFromLabel(tool);
    const runActivity = () => conversation.runToolActivity(id);
    if (findClientTool(evaluationAgent.agent.definition, tool)?.type?.startsWith('wait_'))
      return void (await runActivity());

    const { input } = await loadToolUse({
      runtime: conversation.runtime,
      conversation: conversation.record,
      call: pendingCall,
    });
    const call = { id, step, tool, input };
    const match = await this.#matcher.matchCall(call);
    const result = match && !wasRejected(match) && match.result?.outcome !== 'interrupted' ? match.result : undefined;
    await (options.runReadOnly && !result ? evaluationAgent.withReadOnlyTool(key, runActivity) : runActivity());

    const outcome = this.#entries.findLast(
      (entry) => (entry.type === 'result' && entry.call === id) || entry.type === 'reply',
    );
    if (outcome?.type === 'result' && outcome.outcome !== 'ran') {
      if (match?.result?.outcome === outcome.outcome) return undefined;
      const status = result?.outcome === 'ran' && !(await this.#isReadOnly(call)) ? 'diverged' : 'changed';
      const what = `the call to ${tool} is ${outcome.outcome}, and did not reach its tool`;
      return void this.#matcher.addCallDifference(status, call, what, match);
    }
    if (!match || wasRejected(match))
      this.#matcher.addCallDifference('diverged', call, `the call to ${tool} has no recorded result`, match);
    if (!findCall()) return undefined;
    if (result) return void (await this.#commitRecordedResult(findCall()!, match!));

    const value = await this.#resolveCall(call);
    if (value === undefined) return match && !wasRejected(match) ? 'cutOff' : 'unmatched';
    const { resultChars } = getLimits(evaluationAgent.agent, conversation.state);
    await this.#commitResult(id, { outcome: 'responded', content: buildResultContent(value, resultChars) });
    return undefined;
  }

  async #resolveCall({ tool, input }: TurnCall): Promise<unknown> {
    const { id, context, turns } = this.recorded;
    try {
      return await this.options.resolveCall?.({
        id,
        context,
        tool,
        input: structuredClone(input),
        recorded: toRun(turns),
      });
    } catch (error) {
      throw new Error(`\`resolveCall\` threw for the call to ${tool}: ${getErrorMessage(error)}`, { cause: error });
    }
  }

  async #commitRecordedResult(
    { id, tool, step }: Call,
    { result: recordedResult, backgroundSteps }: TurnCall,
  ): Promise<void> {
    const { outcome, isError, media, content = [] } = recordedResult!;
    const blocks = typeof content === 'string' ? [{ type: 'text', text: content }] : content;
    const result = { outcome, isError, content: { blocks, media } as ResultContent };
    const isBackground = this.evaluationAgent.userAgent.tools.get(getToolKeyFromLabel(tool))?.job?.background;
    if (backgroundSteps === undefined || !isBackground) return this.#commitResult(id, result);
    await this.conversation.commit((draft) => moveToBackground(draft, findPendingCall(draft.state, id)!));
    this.#backgroundResults.push({ id, dueStep: step + backgroundSteps, result });
    this.#backgroundResults.sort((a, b) => a.dueStep - b.dueStep);
  }

  /** Commits the results that are due by the recorded step count, and at least one if the turn waits for them. */
  async #finishBackgroundCalls(isBlocked: boolean): Promise<void> {
    const results = this.#backgroundResults;
    const step = Math.max(this.conversation.state.step, isBlocked ? results[0]!.dueStep : 0);
    while (results[0] && results[0].dueStep <= step) {
      const { id, result } = results.shift()!;
      await this.#commitResult(id, result);
    }
  }

  #commitResult(id: string, result: CallResultInput): Promise<void> {
    return this.conversation.commit((draft) => {
      const call = findPendingCall(draft.state, id);
      if (call) recordToolResult(draft, call, result);
    });
  }

  /** A call counts as a side effect unless the agent's tool says otherwise. */
  async #isReadOnly({ id, tool: label, input }: TurnCall): Promise<boolean> {
    const { userAgent } = this.evaluationAgent;
    const tool = userAgent.tools.get(getToolKeyFromLabel(label));
    if (typeof tool?.readOnly !== 'function') return tool?.readOnly === true;
    const { runtime, record } = this.conversation;
    const { id: conversation, context: rawContext } = this.recorded;
    const [name, memberName] = label.split('.') as [string, string?];
    const toolUse = {
      type: 'tool_use',
      id,
      input,
      name: memberName ?? name,
      toolset_name: memberName && name,
    } as const;
    try {
      const context = await (tool.parseContext ?? userAgent.parseContext ?? ((value) => value))(rawContext);
      const { storage } = runtime.journal;
      const callInfo = {
        conversation,
        conversationKey: record.uuid,
        context,
        rawContext,
        call: id,
        toolUse,
        idempotencyKey: id,
        storage,
      };
      const attempt = { tool, rawInput: decodeToolInput(tool.definition, input), callInfo } as ToolAttempt;
      return (await runRule(attempt, tool.readOnly)) === true;
    } catch {
      return false;
    }
  }
}

/**
 * Whether something other than the agent ended the recorded turn, so that the new turn stops after as many steps.
 * A last turn that failed or has no step is run to its end, since that is what a fix changes.
 */
function wasCutOff({ end, steps }: Turn, isLast: boolean): boolean {
  if (isLast && (steps === 0 || end?.ending.status === 'failed')) return false;
  return !end || end.ending.status === 'failed' || end.ending.kind === 'interrupted' || end.timedOut === true;
}
