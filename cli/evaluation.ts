import { createHash } from 'node:crypto';
import { access, constants, mkdir, rm, stat } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import writeFileAtomic from 'write-file-atomic';
import type { Agent } from '../agent/types.js';
import { LongturnError, getErrorMessage } from '../protocol/errors.js';
import { DEFAULT_STORE } from '../store/settings.js';
import { listFailureConditions } from '../testing/evaluate/conditions.js';
import { evaluateAgent } from '../testing/evaluate/index.js';
import { createModelJudge } from '../testing/evaluate/judge.js';
import { formatHtmlReport } from '../testing/evaluate/report/html.js';
import { formatJUnitReport } from '../testing/evaluate/report/junit.js';
import {
  describeCase,
  describeCounts,
  describeRepeats,
  describeScore,
  formatUsd,
} from '../testing/evaluate/report/text.js';
import type { EvaluationOptions, EvaluationReport } from '../testing/evaluate/types.js';
import { collectAgents } from '../worker/agents.js';
import { loadAgentModule } from './agent-file/index.js';
import { withClient } from './client.js';
import type { EvalFlags } from './commands/eval.js';
import { formatDifference } from './difference.js';
import { hasFilter, pickFilter } from './filters.js';
import { EXIT_CODE, printResult, printStderr } from './output.js';
import { withProgress } from './progress.js';
import { selectConversations } from './selection.js';
import { createShutdownSignal } from './serve/shutdown.js';
import { formatCount, toSingleLine, truncateLine } from './text.js';

const MAX_PRINTED_CASES = 20;

export async function runEvaluation(file: string, paths: string[], flags: EvalFlags): Promise<void> {
  const { repeats, maxUsd, batch, concurrency, runReadOnly } = flags;
  if (paths.length > 0 && (hasFilter(flags) || flags.limit))
    throw new LongturnError(
      'invalid_input',
      'Give either exports or filters, not both. `longturn export` takes the filters.',
    );
  const { options: workerOptions, exported } = await loadAgentModule(file);
  const { agents, platform } = workerOptions;
  // `evaluateAgent` validates the file's exports.
  const anthropic = workerOptions.anthropic as EvaluationOptions['anthropic'];
  const score = addJudge(exported.score as EvaluationOptions['score'], flags);
  const resolveCall = exported.resolveCall as EvaluationOptions['resolveCall'];
  for (const path of [flags.html, flags.junit]) if (path !== undefined) await prepareReportPath(path);
  const resumeFile = getResumePath(agents, paths, flags);
  if (flags.restart) await rm(resumeFile, { force: true });

  const evaluateCases = async (cases: EvaluationOptions['cases']) => {
    if (await stat(resumeFile).catch(() => false))
      printStderr('Resuming an unfinished evaluation, whose saved replies cost nothing more. --restart discards them.');
    const signal = createShutdownSignal();
    const options = { agent: agents, cases, score, resolveCall, anthropic, platform, resumeFile, signal };
    return withProgress('Evaluating', (updateProgress) =>
      evaluateAgent({
        ...options,
        repeats,
        maxUsd,
        batch,
        concurrency,
        runReadOnly,
        onProgress: ({ done, total, usd }) => updateProgress({ done, total, detail: formatUsd(usd) }),
      }),
    ).catch((error: unknown) => (signal.aborted ? undefined : Promise.reject(error)));
  };
  const report = await (paths.length > 0
    ? evaluateCases(paths)
    : withClient(flags, async (longturn) => {
        const ids = await selectConversations(longturn, pickFilter(flags), {
          agents: collectAgents(agents),
          limit: flags.limit,
        });
        return evaluateCases(ids.map((id) => longturn.conversation(id)));
      }));
  if (report) return outputReport(report, flags);
  process.exitCode = EXIT_CODE.interrupted;
  printStderr('Stopped. The same command resumes the evaluation, and pays for no reply twice.');
}

function addJudge(
  score: EvaluationOptions['score'],
  { judge: criteria, judgeModel: model }: EvalFlags,
): EvaluationOptions['score'] {
  if (criteria === undefined && model !== undefined)
    throw new LongturnError('invalid_input', '--judge-model requires --judge.');
  if (criteria === undefined) return score;
  return { ...(typeof score === 'function' ? { score } : score), judge: createModelJudge({ criteria, model }) };
}

/** Checked before any request, so that no paid evaluation ends without its report. */
async function prepareReportPath(path: string): Promise<void> {
  try {
    await mkdir(dirname(path), { recursive: true });
    await access(dirname(path), constants.W_OK);
    if ((await stat(path).catch(() => undefined))?.isDirectory()) throw new Error('it is a directory.');
  } catch (error) {
    throw new LongturnError('invalid_input', `Cannot write a report to ${path}: ${getErrorMessage(error)}`);
  }
}

/** One file for each agent definition and selection, so that the same command finds it again. */
function getResumePath(agents: Agent[], paths: string[], flags: EvalFlags): string {
  const definitions = [...collectAgents(agents).values()].map(({ name, definition }) => [name, definition]);
  const identity = JSON.stringify([definitions, paths.map((path) => resolve(path)), pickFilter(flags)]);
  return join(dirname(DEFAULT_STORE), 'evaluations', createHash('sha256').update(identity).digest('hex').slice(0, 16));
}

async function outputReport(report: EvaluationReport, flags: EvalFlags): Promise<void> {
  const { html, junit, failOn } = flags;
  if (listFailureConditions(report, failOn).length > 0 || report.reachedMaxUsd) process.exitCode = EXIT_CODE.failed;
  printResult(flags, report, () => describeReport(report).map(toSingleLine));
  if (html !== undefined) await writeFileAtomic(html, formatHtmlReport(report), { mode: 0o600 });
  if (junit !== undefined) await writeFileAtomic(junit, formatJUnitReport(report, { failOn }));
  if (report.reachedMaxUsd)
    printStderr('The dollar limit stopped some runs. The same command with a higher --max-usd resumes them.');
  if (html !== undefined) printStderr(`Wrote ${html}.`);
}

/** Lists each failed case, since its cause needs a fix, and the first of the others that differ. */
function describeReport(report: EvaluationReport): string[] {
  const filterCases = (status: string) => report.cases.filter((result) => result.status === status);
  const differingCases = [...filterCases('diverged'), ...filterCases('changed')];
  const omittedCount = differingCases.length - MAX_PRINTED_CASES;
  const lines = [...filterCases('failed'), ...differingCases.slice(0, MAX_PRINTED_CASES)].flatMap((result) => {
    const { id, status, firstDifference, error } = result;
    const repeats = describeRepeats(result);
    const heading = `${id} ${status}${repeats && ` (runs: ${repeats})`}. ${truncateLine(describeCase(result), 600)}`;
    return [heading, ...(firstDifference && !error ? formatDifference(firstDifference, 200) : [])];
  });
  if (omittedCount > 0)
    lines.push(`${formatCount(omittedCount, 'more case')} differ. --html and --json have them all.`);
  return [...lines, describeCounts(report), ...(report.score ? [describeScore(report.score)] : [])];
}
