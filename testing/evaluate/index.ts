import { addAbortListener } from 'node:events';
import pMap from 'p-map';
import { checkEligibility } from '../../activities/batch/eligibility.js';
import { toDefinitionError } from '../../agent/schema.js';
import { isAgent, type Agent } from '../../agent/types.js';
import { LongturnError, getErrorMessage } from '../../protocol/errors.js';
import type { Export } from '../../protocol/journal/export.js';
import { closeTools, collectAgents, createDefaultClient } from '../../worker/agents.js';
import { createRedactor } from '../../worker/secrets.js';
import { LocalEngine } from '../local/engine.js';
import { findChecksumMismatch } from '../replay/compare.js';
import { listExports, type ListedExport } from '../replay/sources.js';
import { checkServerTools } from './agent.js';
import { Batcher } from './batcher.js';
import { Budget } from './budget.js';
import { CaseRunner, type CaseServices } from './case-runner.js';
import { ModelGateway } from './gateway.js';
import { resolveOptions } from './options.js';
import { ResumeFile } from './resume-file.js';
import { summarizeScores } from './statistics.js';
import {
  CASE_STATUSES,
  type CaseResult,
  type EvaluationOptions,
  type EvaluationReport,
  type RunResult,
} from './types.js';

/**
 * Runs a changed agent on past conversations. The model is really called, calls get their recorded results, and neither
 * a tool with side effects nor a journal is touched.
 *
 * @example
 * const report = await evaluateAgent({ agent: support, cases: 'exports', score: ({ text }) => text.includes('refund') });
 */
export async function evaluateAgent(options: EvaluationOptions): Promise<EvaluationReport> {
  const { scorers, repeats, maxUsd, concurrency } = resolveOptions(options);
  const rootAgents = [options.agent].flat();
  if (rootAgents.length === 0 || !rootAgents.every(isAgent))
    throw toDefinitionError('`agent` must be an agent from defineAgent(), or an array of them.');
  const agents = collectAgents(rootAgents);
  agents.forEach(checkServerTools);
  const sources = await listExports(options.cases);
  const anthropic = options.anthropic ?? (await createDefaultClient(agents));
  const refusal = options.batch && rootAgents.map((agent) => checkEligibility({ anthropic }, agent)).find(Boolean);
  if (refusal) throw new LongturnError('invalid_input', refusal.replace('--direct', 'no --batch'));
  const redact = createRedactor({}, anthropic, agents.values());
  options.signal?.throwIfAborted();

  const resumeFile = options.resumeFile === undefined ? undefined : await ResumeFile.open(options.resumeFile);
  const controller = new AbortController();
  const { signal } = controller;
  const abortListener =
    options.signal && addAbortListener(options.signal, () => controller.abort(options.signal!.reason));
  const savedUsd = [...(resumeFile?.replies.values() ?? [])].reduce((sum, { usd }) => sum + usd, 0);
  const budget = new Budget(maxUsd, savedUsd);
  const batcher = options.batch ? new Batcher(anthropic.beta.messages.batches!, signal, resumeFile) : undefined;
  const gateway = new ModelGateway(budget, batcher, resumeFile);
  let engine: LocalEngine | undefined;
  let isComplete = false;
  try {
    engine = await LocalEngine.open({ anthropic, platform: options.platform, retry: options.retry, redact, signal });
    const services = { engine, gateway, scorers, options };
    const findAgent = createAgentFinder(rootAgents, agents, sources);
    const cases = await runCases(sources, findAgent, services, { repeats, concurrency, controller });
    signal.throwIfAborted();
    isComplete = !budget.isExhausted && !gateway.hasOutage;
    const counts = CASE_STATUSES.map((status) => [status, cases.filter((result) => result.status === status).length]);
    return {
      cases,
      counts: Object.fromEntries(counts) as EvaluationReport['counts'],
      score: summarizeScores(cases),
      cost: Math.round(cases.reduce((sum, { cost }) => sum + cost, 0) * 1e9) / 1e9,
      repeats,
      reachedMaxUsd: budget.isExhausted,
    };
  } finally {
    abortListener?.[Symbol.dispose]();
    resumeFile?.close(isComplete);
    if (options.runReadOnly)
      await closeTools(
        [...agents.values()].flatMap(({ tools }) => [...tools.values()].filter(({ readOnly }) => readOnly)),
      );
    await engine?.close();
  }
}

/** Runs each repeat of each case. An export is in memory only from its first repeat to the end of its last. */
async function runCases(
  sources: ListedExport[],
  findAgent: (file: Export) => Promise<Agent>,
  services: CaseServices,
  { repeats, concurrency, controller }: { repeats: number; concurrency: number; controller: AbortController },
): Promise<CaseResult[]> {
  const results: CaseResult[] = [];
  let done = 0;
  const reportProgress = () =>
    services.options.onProgress?.({ done, total: sources.length * repeats, usd: services.gateway.budget.spentUsd });

  function* listRepeats(): Generator<() => Promise<void>> {
    for (const [caseIndex, source] of sources.entries()) {
      if (controller.signal.aborted) return;
      let id = source.name;
      const runner = (async () => {
        const file = await source.read();
        id = file.id;
        const mismatch = findChecksumMismatch(file);
        if (mismatch) throw new Error(`${source.name} is damaged: ${mismatch.what}.`);
        return new CaseRunner(file, await findAgent(file), services);
      })();
      const runs: RunResult[] = [];
      let remainingCount = repeats;
      for (let repeatIndex = 0; repeatIndex < repeats; repeatIndex++) {
        yield async () => {
          try {
            runs[repeatIndex] = await (await runner).runRepeat(repeatIndex);
            if (--remainingCount === 0) results[caseIndex] = await (await runner).summarize(runs);
          } catch (error) {
            results[caseIndex] = createFailedCase(id, getErrorMessage(error));
          }
          done++;
          if (!controller.signal.aborted) reportProgress();
        };
      }
    }
  }
  reportProgress();
  // If `onProgress` throws, let the other runs stop before the engine closes.
  await pMap(listRepeats(), (runRepeat) => runRepeat().catch((error: unknown) => controller.abort(error)), {
    concurrency,
  });
  return results;
}

function createFailedCase(id: string, error: string): CaseResult {
  const scores = { score: null, interval: null, recordedScore: null };
  return { id, status: 'failed', firstDifference: null, error, ...scores, cost: 0, steps: 0, recorded: null, runs: [] };
}

/** A case uses the agent that it names. A single agent that no case names counts as renamed, and takes all top-level cases. */
function createAgentFinder(rootAgents: Agent[], agents: Map<string, Agent>, sources: ListedExport[]) {
  let isRenamed: Promise<boolean> | undefined;
  const checkIsRenamed = async () => {
    for (const source of sources) {
      if ((await source.read().catch(() => undefined))?.agent === rootAgents[0]!.name) return false;
    }
    return true;
  };
  return async ({ id, agent: name, parent }: Export): Promise<Agent> => {
    if (agents.has(name)) return agents.get(name)!;
    if (rootAgents.length === 1 && parent === undefined && (await (isRenamed ??= checkIsRenamed())))
      return rootAgents[0]!;
    const message = `Conversation "${id}" is a run of agent "${name}", not of ${[...agents.keys()].join(' or ')}.`;
    throw new LongturnError('unknown_agent', message);
  };
}
