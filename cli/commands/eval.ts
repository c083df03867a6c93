import { InvalidArgumentError, Option, type Command } from 'commander';
import type { Filter } from '../../client/index.js';
import { addFilterFlags } from '../filters.js';
import { createIntegerParser, parseNonEmpty, parseUsd, type GlobalFlags } from '../flags.js';
import { DEFAULT_FAIL_ON, FAILURE_CONDITIONS, type FailureCondition } from '../../testing/evaluate/conditions.js';

export interface EvalFlags extends GlobalFlags, Filter {
  limit?: number;
  repeats?: number;
  maxUsd?: number;
  batch?: boolean;
  concurrency?: number;
  runReadOnly?: boolean;
  judge?: string;
  judgeModel?: string;
  html?: string;
  junit?: string;
  failOn: readonly FailureCondition[];
  restart?: boolean;
}

export function registerEvalCommand(program: Command): void {
  const failOnOption = new Option(
    '--fail-on <condition,...>',
    `exit with 1 on any of: ${FAILURE_CONDITIONS.join(', ')}; or none`,
  )
    .argParser(parseFailureConditions)
    .default(DEFAULT_FAIL_ON, DEFAULT_FAIL_ON.join(','));
  const command = program
    .command('eval <file> [exports...]')
    .description(
      'run an agent file on past conversations, from the journal or from exports; it calls the model, and no tool',
    )
    .option('--repeats <n>', 'runs of each case, for a confidence interval (default: 1)', createIntegerParser(1))
    .option('--max-usd <dollars>', 'start no request once this much is spent (default: 250)', parseUsd)
    .option('--batch', 'use Message Batches: half the price, and up to a day a step')
    .option('--concurrency <n>', 'runs at once (default: 8, or 10,000 with --batch)', createIntegerParser(1))
    .option('--run-read-only', 'run a readOnly tool for a call that has no recorded result')
    .option('--judge <criteria>', 'have a model score each run by these criteria', parseNonEmpty)
    .option('--judge-model <model>', 'the model of --judge', parseNonEmpty)
    .option('--html <file>', 'write a report with the recorded and new runs side by side', parseNonEmpty)
    .option('--junit <file>', 'write JUnit XML', parseNonEmpty)
    .addOption(failOnOption)
    .option('--restart', 'discard the replies that an unfinished evaluation has saved')
    .option('--limit <n>', 'only the newest so many conversations', createIntegerParser(1));
  addFilterFlags(command).action(async (file: string, paths: string[], flags: EvalFlags) =>
    (await import('../evaluation.js')).runEvaluation(file, paths, flags),
  );
}

function parseFailureConditions(value: string): FailureCondition[] {
  const conditions = (value === 'none' ? [] : value.split(',').map((name) => name.trim())) as FailureCondition[];
  if (conditions.every((name) => FAILURE_CONDITIONS.includes(name))) return conditions;
  throw new InvalidArgumentError(`Expected none, or any of: ${FAILURE_CONDITIONS.join(', ')}.`);
}
