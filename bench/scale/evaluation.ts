import assert from 'node:assert';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import Anthropic from '@anthropic-ai/sdk';
import { defineAgent, defineTool } from 'longturn';
import type { Export } from 'longturn/client';
import { evaluateAgent, formatHtmlReport } from 'longturn/testing';
import { z } from 'zod';
import { computeChecksum } from '../../store/export.js';
import { formatMarker, MODEL, TOOL } from '../api/script.js';
import { getLogPage } from '../tool-result.js';
import { formatMb, formatMs, getNow, printResult, runInParallel, timeTask } from './measure.js';
import type { Scenario, ScenarioContext } from './scenario.js';

const SHORT_RUN_CALLS = 3;

/** Replays 100 short exports, and exports of 5,000 steps with no compaction. `long` replays a compacted one. */
export const benchmarkReplay: Scenario = async (ctx, scale) => {
  const count = Math.ceil(100 * scale);
  const [shortRun] = await recordShortRuns(ctx, count);
  const directory = join(ctx.directory, ctx.createId('exports'));
  await timeTask(`export of ${count} short runs: command line`, () => ctx.runCli('export', '--out', directory), 1);
  await timeTask(`replay of ${count} short exports: command line`, () => ctx.runCli('replay', directory), 1);

  const steps = Math.ceil(5000 * scale);
  for (const resultKB of [1, 20]) {
    const path = join(directory, `long-${resultKB}.json`);
    await writeFile(path, JSON.stringify(extendExport(shortRun!, steps, resultKB), null, 2));
    let outputPath = '';
    const label = `replay of ${steps} steps of ${resultKB} KB: command line`;
    await timeTask(label, async () => (outputPath = await ctx.runCli('replay', path, '--json')), 1);
    assert.equal(JSON.parse(await readFile(outputPath, 'utf8')).steps, steps + 1);
  }
};

/** Evaluates 1,000 cases against a mock API that answers at once, so the time is Longturn's and the mock's. */
export const benchmarkEvaluation: Scenario = async (ctx, scale) => {
  const runs = await recordShortRuns(ctx, 10);
  const cases = Array.from({ length: Math.ceil(1000 * scale) }, (_, index) => ({
    ...runs[index % runs.length]!,
    id: `case-${index}`,
  }));
  const api = await ctx.startApi();
  const anthropic = new Anthropic({ apiKey: 'benchmark', authToken: null, baseURL: api.url });
  const tools = [defineTool({ ...TOOL, input: z.object({ page: z.number() }) })];
  const agent = defineAgent({ name: 'reader', model: MODEL, system: 'Read with care.', tools });
  const resumeFile = join(ctx.directory, ctx.createId('resume'));

  const startedAt = getNow();
  const report = await evaluateAgent({ agent, cases, anthropic, resumeFile, score: ({ text }) => text !== '' });
  const elapsedMs = getNow() - startedAt;
  assert.equal(report.counts.unchanged, cases.length);
  const stepCount = report.cases.reduce((sum, { steps }) => sum + steps, 0);
  printResult(
    `evaluation of ${cases.length} cases, ${stepCount} steps`,
    `${formatMs(elapsedMs)}, ${formatMs(elapsedMs / stepCount)} a step`,
  );
  printResult('peak memory', formatMb(process.resourceUsage().maxRSS * 1024));
  await timeTask('HTML report', async () => formatHtmlReport(report), 1);
};

async function recordShortRuns(ctx: ScenarioContext, count: number): Promise<Export[]> {
  const worker = await ctx.startWorker(await ctx.startApi());
  const runs: Export[] = [];
  await runInParallel(count, 10, async (index) => {
    const id = ctx.createId(index);
    await (await ctx.startTurn(id, SHORT_RUN_CALLS)).result();
    runs[index] = await ctx.longturn.conversation(id).export();
  });
  await worker.stop();
  return runs;
}

/** Repeats the first step of a recorded run, since recording 5,000 steps takes minutes. */
function extendExport(file: Export, steps: number, resultKB: number): Export {
  const [firstIndex, secondIndex, ...laterIndexes] = file.entries.flatMap(({ type }, index) =>
    type === 'reply' ? index : [],
  );
  const stepJson = JSON.stringify(file.entries.slice(firstIndex, secondIndex));
  const firstCallId = /toolu_[\w-]+/.exec(stepJson)![0];
  const repeatedSteps = Array.from({ length: steps }, (_, index) => {
    const callId = formatMarker({ conversation: file.id, step: index + 1, steps });
    const entries: Export['entries'] = JSON.parse(stepJson.replaceAll(firstCallId, callId));
    for (const entry of entries)
      if (entry.type === 'result') entry.content.content = getLogPage(index, resultKB * 1024);
    return entries.map((entry) => ({ ...entry, step: index + 1 }));
  });
  const lastStep = file.entries.slice(laterIndexes.at(-1)).map((entry) => ({ ...entry, step: steps + 1 }));
  const entries = [...file.entries.slice(0, firstIndex), ...repeatedSteps.flat(), ...lastStep].map((entry, index) => ({
    ...entry,
    seq: index + 1,
  }));
  return { ...file, entries, checksums: entries.map(computeChecksum) };
}
