import { isUtf8 } from 'node:buffer';
import { userInfo } from 'node:os';
import { InvalidArgumentError, Option, type Command } from 'commander';
import { LongturnError, getErrorMessage } from '../protocol/errors.js';
import { parseJsonExactly } from '../protocol/json.js';
import { checkLimits, LIMIT_NAMES, type Limits } from '../protocol/limits.js';
import type { Settings } from '../store/settings.js';
import { reserveStdout } from './output.js';

/** The `preAction` hook copies these into the flags of every command. */
export interface GlobalFlags extends Pick<Settings, 'store' | 'taskQueue' | 'address' | 'namespace' | 'profile'> {
  json?: boolean;
}

export function addGlobalFlags(program: Command): void {
  program
    .option('--json', 'print one JSON value on standard output, and nothing else there')
    .option('--store <path|url>', 'the journal: a SQLite file or a postgres:// URL (LONGTURN_STORE)', parseNonEmpty)
    .option('--task-queue <name>', "Temporal's task queue (LONGTURN_TASK_QUEUE)", parseNonEmpty)
    .option('--address <host:port>', "Temporal's address (TEMPORAL_ADDRESS)", parseNonEmpty)
    .option('--namespace <name>', "Temporal's namespace (TEMPORAL_NAMESPACE)", parseNonEmpty)
    .option('--profile <name>', "a profile in Temporal's configuration file (TEMPORAL_PROFILE)", parseNonEmpty)
    .hook('preAction', (_program, command) => {
      for (const [name, value] of Object.entries(program.opts())) command.setOptionValue(name, value);
      if (program.opts().json) reserveStdout();
    });
}

/** Picks the connection flags that are set, for `connect` and `createWorker`. */
export function pickSettings({ store, taskQueue, address, namespace, profile }: GlobalFlags): Settings {
  return omitUndefined({ store, taskQueue, address, namespace, profile });
}

/** When the result is spread, an `undefined` flag would otherwise overwrite a setting from another source. */
export function omitUndefined<Flags extends object>(flags: Flags): Partial<Flags> {
  return Object.fromEntries(Object.entries(flags).filter(([, value]) => value !== undefined)) as Partial<Flags>;
}

/** An empty `value` usually comes from an unset shell variable, and must not select the default. */
export function parseNonEmpty(value: string): string {
  if (value.trim() === '') throw new InvalidArgumentError('The value must not be empty.');
  return value;
}

export function createIntegerParser(min: number, max = Number.MAX_SAFE_INTEGER): (value: string) => number {
  return (value) => {
    if (/^\d+$/.test(value) && Number(value) >= min && Number(value) <= max) return Number(value);
    const range = max === Number.MAX_SAFE_INTEGER ? `${min} or more` : `from ${min} to ${max}`;
    throw new InvalidArgumentError(`Expected an integer, ${range}.`);
  };
}

export function parseUsd(value: string): number {
  if (!/^\$?(\d+\.?\d*|\.\d+)$/.test(value)) throw new InvalidArgumentError('Expected a number, such as 2.50.');
  return Number(value.replace('$', ''));
}

export function parseObject(value: string): Record<string, unknown> {
  let parsed: unknown;
  try {
    parsed = parseJsonExactly(value);
  } catch (error) {
    throw new InvalidArgumentError(`The value is not valid JSON (${getErrorMessage(error)}).`);
  }
  if (typeof parsed === 'object' && parsed !== null && !Array.isArray(parsed)) return { ...parsed };
  throw new InvalidArgumentError('Expected a JSON object.');
}

/** Parses one NAME=VALUE argument of a repeatable flag, and adds it to `previous`. */
export function addPair<Value>(pair: string, previous: Record<string, Value> = {}): Record<string, Value | string> {
  const [, name, value] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
  if (name === undefined || value === undefined) throw new InvalidArgumentError('Expected NAME=VALUE.');
  return { ...previous, [name]: value };
}

export function createContextOption(description: string): Option {
  return new Option('--context <json|name=text>', `${description}; may be repeated`).argParser(
    (value, previous?: Record<string, unknown>) =>
      /^\s*[{["]/.test(value) ? { ...previous, ...parseObject(value) } : addPair(value, previous),
  );
}

export function createLimitsOption(): Option {
  const description = `limits for the turn, over the agent's: ${LIMIT_NAMES.join(', ')} (with a unit, such as 8h)`;
  return new Option('--limits <name=number,...>', description).argParser((value, previous?: Partial<Limits>) => {
    const pairs = value.split(',').flatMap((pair) => Object.entries(addPair<string>(pair.trim())));
    const limits = Object.fromEntries(
      pairs.map(([name, text]) => [name, name === 'duration' ? text : Number(text || NaN)]),
    );
    return checkLimits({ ...previous, ...limits });
  });
}

/** Who decides, from `--by` and `--roles`. */
export interface DeciderFlags {
  by?: string;
  roles?: string[];
}

export function createByOption(description = 'who decides, for the record'): Option {
  return new Option('--by <name>', description).default(getUserName(), 'your user name');
}

export function createRolesOption(description = 'the roles that you decide in'): Option {
  return new Option('--role, --roles <role,...>', `${description}; may be repeated`).argParser(
    (value, previous: string[] = []) => [...previous, ...value.split(',').map((role) => parseNonEmpty(role).trim())],
  );
}

export function toDeciderOptions({ by, roles }: DeciderFlags) {
  return { by, roles, channel: 'cli' };
}

// `userInfo` throws if the uid has no passwd entry, which is common in a container.
function getUserName(): string | undefined {
  try {
    return userInfo().username;
  } catch {
    return undefined;
  }
}

// The API's request size limit. It also bounds the read of an infinite pipe.
const MAX_INPUT_BYTES = 32_000_000;

/** Returns `text`, or the content of standard input if `text` is `-`. */
export async function readTextArg(text: string): Promise<string> {
  if (text !== '-') return text;
  const toError = (reason: string) => new LongturnError('invalid_input', `Standard input is ${reason}.`);
  const chunks: Buffer[] = [];
  let byteCount = 0;
  for await (const chunk of process.stdin as AsyncIterable<Buffer>) {
    if ((byteCount += chunk.length) > MAX_INPUT_BYTES)
      throw toError(`over ${MAX_INPUT_BYTES / 1e6} MB, the API's request size limit`);
    chunks.push(chunk);
  }
  const bytes = Buffer.concat(chunks);
  // ASCII text in UTF-16 without a BOM is valid UTF-8 with a NUL after each character.
  if (!isUtf8(bytes) || bytes.includes(0)) throw toError('not UTF-8 text. Convert it first, as with `iconv -t UTF-8`');
  return new TextDecoder().decode(bytes);
}
