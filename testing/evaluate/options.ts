import { LongturnError } from '../../protocol/errors.js';
import { checkOptions, type OptionNames } from '../../protocol/options.js';
import type { EvaluationOptions, Scorer } from './types.js';

const MAX_REPEATS = 1000;
const MAX_CONCURRENCY = 10_000;

const OPTION_NAMES: OptionNames<EvaluationOptions> = {
  agent: true,
  cases: true,
  score: true,
  resolveCall: true,
  runReadOnly: true,
  repeats: true,
  maxUsd: true,
  batch: true,
  concurrency: true,
  resumeFile: true,
  signal: true,
  onProgress: true,
  anthropic: true,
  platform: true,
  retry: true,
};

/** Validates `options`, and returns those that have a default. */
export function resolveOptions(options: EvaluationOptions) {
  checkOptions('evaluateAgent()', options ?? null, OPTION_NAMES);
  const { score = {}, repeats = 1, maxUsd = 250, batch = false, concurrency = batch ? MAX_CONCURRENCY : 8 } = options;
  const checkValue = (name: keyof EvaluationOptions, isValid: boolean, expected: string) => {
    const value = options[name];
    if (isValid || value === undefined) return;
    const actual = typeof value === 'number' ? value : value === null ? 'null' : typeof value;
    throw new LongturnError('invalid_input', `\`${name}\` must be ${expected}; got ${actual}.`);
  };
  const isCount = (value: number, max: number) => Number.isInteger(value) && value >= 1 && value <= max;
  const scorers: [string, Scorer][] =
    typeof score === 'function' ? [[score.name || 'score', score]] : Object.entries(score ?? {});
  const hasScorers = Object(score) === score && scorers.every(([, scorer]) => typeof scorer === 'function');
  checkValue('score', hasScorers, 'a function, or an object of functions');
  checkValue('repeats', isCount(repeats, MAX_REPEATS), `an integer from 1 to ${MAX_REPEATS}`);
  checkValue('concurrency', isCount(concurrency, MAX_CONCURRENCY), `an integer from 1 to ${MAX_CONCURRENCY}`);
  checkValue('maxUsd', typeof maxUsd === 'number' && maxUsd >= 0, 'a number >= 0');
  for (const name of ['batch', 'runReadOnly'] as const)
    checkValue(name, typeof options[name] === 'boolean', 'true or false');
  for (const name of ['resolveCall', 'onProgress'] as const)
    checkValue(name, typeof options[name] === 'function', 'a function');
  checkValue('resumeFile', typeof options.resumeFile === 'string' && options.resumeFile !== '', 'the path of a file');
  checkValue('anthropic', typeof options.anthropic === 'object', 'one SDK client for all cases');
  checkValue('signal', options.signal instanceof AbortSignal, 'an AbortSignal');
  return { scorers, repeats, maxUsd, concurrency };
}
