import type { BetaContentBlockParam } from '@anthropic-ai/sdk/resources/beta';
import type { Agent, Context } from '../../agent/types.js';
import type { Status, TurnError, TurnResult } from '../../protocol/outcome.js';
import type { ExportSource } from '../replay/sources.js';
import type { EngineOptions } from '../local/engine.js';

/** In increasing order of severity. */
export const CASE_STATUSES = ['unchanged', 'changed', 'diverged', 'failed'] as const;
export type CaseStatus = (typeof CASE_STATUSES)[number];

export interface RunCall {
  step: number;
  tool: string;
  /** The model's input, before any edit by an approver. */
  input: unknown;
  /** The result as text, or null if the call has none. */
  result: string | null;
  isError: boolean;
  /** Set if the API ran the call, as it does a web search. */
  isServerCall?: true;
}

/** How a turn ended. Its `status` is `running` if it has no end, as after a call with no result. */
export interface RunEnd {
  status: Status;
  text: string;
  output?: unknown;
  error: TurnError | null;
}

export interface RunTurn extends RunEnd {
  /** The user's messages as text. */
  messages: string[];
  calls: RunCall[];
  steps: number;
}

/** One run of a conversation, recorded or new. The `RunEnd` is that of its last turn. */
export interface Run extends RunEnd {
  turns: RunTurn[];
  /** The calls of all turns. */
  calls: RunCall[];
  steps: number;
  /** Null if a model has no price. */
  usd: number | null;
}

export interface ScorerInput extends Run {
  /** The id and the context of the recorded conversation. */
  id: string;
  context: Context;
  recorded: Run;
  /** True if the run being scored is `recorded` itself, for the baseline. */
  isBaseline: boolean;
  /** Runs one turn of an agent that has no tools, under the evaluation's `maxUsd`, `batch` and `resumeFile`. */
  runAgent<Output>(
    this: void,
    agent: Agent<unknown, Output>,
    message: string | BetaContentBlockParam[],
  ): Promise<TurnResult<Output>>;
}

export interface Score {
  score: number;
  reason?: string;
  /** The model that gave the score, which is then reported as model-labelled. */
  labelledBy?: string;
}

/** Higher is better. `true` counts as 1 and `false` as 0. */
export type Scorer = (run: ScorerInput) => number | boolean | Score | Promise<number | boolean | Score>;

export interface UnmatchedCall {
  /** The id and the context of the recorded conversation. */
  id: string;
  context: Context;
  tool: string;
  input: unknown;
  recorded: Run;
}

export interface EvaluationProgress {
  /** Counted in runs: cases times `repeats`. */
  done: number;
  total: number;
  usd: number;
}

export interface EvaluationOptions extends Pick<EngineOptions, 'anthropic' | 'platform' | 'retry'> {
  /** The changed agent. From an array, and among sub-agents, each case uses the agent that it names. */
  agent: Agent | readonly Agent[];
  /** Exports, conversations, and paths of export files or of directories that hold them. */
  cases: ExportSource | readonly ExportSource[];
  /** A scorer, or several by name. A run's score is their mean. */
  score?: Scorer | Readonly<Record<string, Scorer>>;
  /** Returns the result of a call that has no recorded one, or undefined to end the run there. */
  resolveCall?(call: UnmatchedCall): unknown;
  /** Runs a `readOnly` tool for a call that has no recorded result. Default false. */
  runReadOnly?: boolean;
  /** The number of runs of each case. Default 1. */
  repeats?: number;
  /** No request starts once this many US dollars are spent, judges included. Default 250. */
  maxUsd?: number;
  /** Sends the requests through the Message Batches API: half the price, and up to a day a step. */
  batch?: boolean;
  /** The number of runs in progress at once. Default 8, or 10,000 with `batch`. */
  concurrency?: number;
  /** Saves each reply, so that an evaluation that stopped early does not pay for it again. Deleted once it completes. */
  resumeFile?: string;
  /** Stops the evaluation, which then rejects with the signal's reason. */
  signal?: AbortSignal;
  onProgress?(progress: EvaluationProgress): void;
}

export interface Difference {
  /** The turn of the recorded conversation, from 1. */
  turn: number;
  step: number;
  what: string;
  expected: unknown;
  actual: unknown;
}

/** The bounds of a 95% confidence interval. */
export type Interval = [low: number, high: number];

export interface RunResult {
  status: CaseStatus;
  firstDifference: Difference | null;
  /** The cause, if `status` is `failed`. */
  error: string | null;
  score: number | null;
  scores: Record<string, Score>;
  /** With long tool results truncated. Null if the run did not start. */
  run: Run | null;
}

export interface CaseResult extends Pick<RunResult, 'status' | 'firstDifference' | 'error'> {
  /** The conversation's id, or the name of a source that could not be read. */
  id: string;
  /** The mean over the repeats, and its interval if there are several. */
  score: number | null;
  interval: Interval | null;
  /** The score of the recorded run. */
  recordedScore: number | null;
  /** US dollars for all repeats and judges. A model with no price counts at the highest known price. */
  cost: number;
  /** The model calls of the first run that has the case's `status`. */
  steps: number;
  recorded: Run | null;
  /** One for each repeat. The case has their most frequent status, or the more severe of a tie. */
  runs: RunResult[];
}

export interface ScoreSummary {
  mean: number;
  interval: Interval | null;
  recordedMean: number | null;
  /** The mean difference from the recorded runs' scores. */
  change: number | null;
  changeInterval: Interval | null;
  /** `inconclusive` unless all of `changeInterval` is on one side of 0. */
  verdict: 'regressed' | 'improved' | 'inconclusive';
  /** Whether any score is from a model. */
  isModelLabelled: boolean;
}

export interface EvaluationReport {
  /** In the order of the option `cases`. A directory contributes its files in the order of their names. */
  cases: CaseResult[];
  counts: Record<CaseStatus, number>;
  score: ScoreSummary | null;
  /** US dollars, including the replies that were read from `resumeFile`. */
  cost: number;
  repeats: number;
  /** Set if `maxUsd` stopped some runs, which are `failed`. */
  reachedMaxUsd: boolean;
}
