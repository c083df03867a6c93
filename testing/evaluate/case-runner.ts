import { randomUUID } from 'node:crypto';
import { readStatus } from '../../client/views.js';
import type { Agent, Context } from '../../agent/types.js';
import { LongturnError, getErrorMessage } from '../../protocol/errors.js';
import { getContextAt, type Export } from '../../protocol/journal/export.js';
import { SetAsideRanges } from '../../protocol/journal/rewind.js';
import { isBusy } from '../../protocol/journal/state.js';
import { buildMessageContent } from '../../protocol/messages/content.js';
import type { TurnResult } from '../../protocol/outcome.js';
import type { LocalConversation } from '../local/conversation.js';
import type { LocalEngine } from '../local/engine.js';
import { EvaluationAgent } from './agent.js';
import { EvaluationDriver, type RecordedCase } from './driver.js';
import type { CostMeter, ModelGateway } from './gateway.js';
import { readTurns, toRun, type Turn } from './recording.js';
import { getMean, getMeanInterval } from './statistics.js';
import {
  CASE_STATUSES,
  type CaseResult,
  type EvaluationOptions,
  type RunResult,
  type Score,
  type Scorer,
  type ScorerInput,
} from './types.js';

/** The length to which a report truncates each tool result. Scorers get all of it. */
const REPORT_RESULT_CHARS = 2000;

export interface CaseServices {
  engine: LocalEngine;
  gateway: ModelGateway;
  scorers: [name: string, scorer: Scorer][];
  options: EvaluationOptions;
}

/** Runs and scores the repeats of one recorded conversation. */
export class CaseRunner {
  readonly #recorded: RecordedCase;
  readonly #meter: CostMeter = { usd: 0 };
  #recordedScore?: Promise<number | null>;

  constructor(
    private readonly file: Export,
    private readonly agent: Agent,
    private readonly services: CaseServices,
  ) {
    const setAside = new SetAsideRanges(file.entries);
    const entries = file.entries.filter(({ type, seq }) => type === 'queued' || !setAside.has(seq));
    const turns = readTurns(entries).filter(({ messages }) => messages.length > 0);
    if (turns.length === 0)
      throw new LongturnError('invalid_input', `Conversation "${file.id}" has no turn to evaluate.`);
    const hasUpdates = file.entries.some(({ type }) => type === 'context');
    for (const turn of turns)
      turn.context = hasUpdates ? getContextAt(file, turn.messages[0]!.entry.seq) : file.context;
    this.#recorded = { id: file.id, context: turns[0]!.context!, turns };
  }

  async runRepeat(repeatIndex: number): Promise<RunResult> {
    const { options, gateway, scorers } = this.services;
    const scope = `${this.file.id}\n${repeatIndex}`;
    const evaluationAgent = await EvaluationAgent.create(this.agent, this.file, this.#recorded.context);
    const { turns, ...outcome } = await this.#withConversation(
      scope,
      evaluationAgent.agent,
      this.#recorded.context,
      (conversation) => new EvaluationDriver(this.#recorded, conversation, evaluationAgent, options).run(),
    );
    const result = { ...outcome, score: null, scores: {}, run: toRun(turns, REPORT_RESULT_CHARS) };
    if (result.run.status === 'failed') gateway.recordFailure(result.run.error!);
    if (result.status === 'failed' || scorers.length === 0) return result;
    // A scorer may not apply to the recorded run, such as one that failed, which then has no baseline.
    this.#recordedScore ??= this.#scoreRun(this.file.id, this.#recorded.turns).then(
      ({ score }) => score,
      () => null,
    );
    try {
      return { ...result, ...(await this.#scoreRun(scope, turns)) };
    } catch (error) {
      return { ...result, status: 'failed', error: getErrorMessage(error) };
    }
  }

  async summarize(runs: RunResult[]): Promise<CaseResult> {
    const countRuns = (status: string) => runs.filter((run) => run.status === status).length;
    const status = CASE_STATUSES.reduce((best, next) => (countRuns(next) >= countRuns(best) ? next : best));
    const { firstDifference, error, run } = runs.find((result) => result.status === status)!;
    const scores = runs.flatMap(({ score }) => score ?? []);
    return {
      id: this.file.id,
      status,
      firstDifference,
      error,
      score: getMean(scores),
      interval: getMeanInterval(scores),
      recordedScore: (await this.#recordedScore) ?? null,
      cost: Math.round(this.#meter.usd * 1e9) / 1e9,
      steps: run?.steps ?? 0,
      recorded: toRun(this.#recorded.turns, REPORT_RESULT_CHARS),
      runs,
    };
  }

  async #scoreRun(scope: string, turns: Turn[]): Promise<Pick<RunResult, 'score' | 'scores'>> {
    const { id, context, turns: recordedTurns } = this.#recorded;
    const scoreEntries: [string, Score][] = [];
    for (const [name, scorer] of this.services.scorers) {
      // Each scorer gets its own copy, so that none can change what another sees.
      const runs = structuredClone({ ...toRun(turns), id, context, recorded: toRun(recordedTurns) });
      const runAgent: ScorerInput['runAgent'] = (agent, message) => this.#runAgent(`${scope}\n${name}`, agent, message);
      const input = { ...runs, isBaseline: turns === recordedTurns, runAgent };
      scoreEntries.push([name, await runScorer(name, scorer, input)]);
    }
    return { score: getMean(scoreEntries.map(([, { score }]) => score)), scores: Object.fromEntries(scoreEntries) };
  }

  async #runAgent<Output>(
    scope: string,
    ...[agent, message]: Parameters<ScorerInput['runAgent']>
  ): Promise<TurnResult<Output>> {
    if (agent.definition.tools)
      throw new LongturnError('invalid_input', `\`runAgent\` takes an agent without tools; "${agent.name}" has some.`);
    const { blocks: content, media } = buildMessageContent(message);
    const evaluationAgent = await EvaluationAgent.create(agent, this.file, {});
    return this.#withConversation(scope, evaluationAgent.agent, {}, async (conversation) => {
      await conversation.commit((draft) => draft.add({ type: 'queued', id: 'message', media, content }));
      while (isBusy(conversation.state)) {
        for (const { id } of (await conversation.runModelActivity()).calls ?? [])
          await conversation.runToolActivity(id);
      }
      const { id, status, stopReason, text, output, usage, error } = await readStatus(
        conversation.runtime.journal,
        conversation.record,
      );
      if (status === 'failed') this.services.gateway.recordFailure(error!);
      return { id, status, stopReason, text, output, usage, error } as TurnResult<Output>;
    });
  }

  #withConversation<Result>(
    scope: string,
    agent: Agent,
    context: Context,
    callback: (conversation: LocalConversation) => Promise<Result>,
  ): Promise<Result> {
    const { engine, gateway } = this.services;
    const wrapModelRequest = gateway.createRequestHook(scope, this.#meter);
    return engine.withConversation({ id: randomUUID(), agent, context, wrapModelRequest }, callback);
  }
}

async function runScorer(name: string, scorer: Scorer, input: ScorerInput): Promise<Score> {
  let value: unknown;
  try {
    value = await scorer(input);
  } catch (error) {
    throw new Error(`The scorer "${name}" threw: ${getErrorMessage(error)}`, { cause: error });
  }
  const { score, reason, labelledBy } = (
    typeof value === 'object' && value !== null ? value : { score: value }
  ) as Score;
  if (typeof score === 'boolean' || Number.isFinite(score)) return { score: Number(score), reason, labelledBy };
  const expected = 'a finite number, a boolean or { score, reason }';
  throw new Error(`The scorer "${name}" must return ${expected}; got ${getErrorMessage(value).slice(0, 100)}.`);
}
