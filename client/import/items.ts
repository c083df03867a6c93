// The form that both formats of a history are converted to, before it becomes journal entries.
import type { BetaContentBlock, BetaContentBlockParam } from '@anthropic-ai/sdk/resources/beta';
import type { z } from 'zod';
import { LongturnError } from '../../protocol/errors.js';
import type { Outcome } from '../../protocol/journal/entries.js';

export interface ImportedResult {
  /** Its location in the input, such as `messages[3].content[0]`. */
  path: string;
  call: string;
  /** Text, content blocks or JSON. */
  value: unknown;
  isError: boolean;
  outcome: Outcome;
  /** Set for the placeholder result of an async tool, whose call gets another result later. */
  isRunning?: boolean;
}

/** `path` is the message's location in the input, such as `messages[3]`. */
export type HistoryItem = { path: string } & (
  | { role: 'system'; text: string }
  | { role: 'assistant'; content: BetaContentBlock[] }
  | {
      role: 'user';
      id?: string;
      results: ImportedResult[];
      content?: BetaContentBlockParam[];
      /** Set if the message joined a turn in progress. */
      isSteering?: boolean;
    }
);

export function rejectHistory(path: string, problem: string): never {
  throw new LongturnError('invalid_input', `${path}: ${problem}.`);
}

/** Parses `value`, which is at `path` in the input. The error has the path of the first invalid field. */
export function parseAt<Output>(schema: z.ZodType<Output>, value: unknown, path: string): Output {
  const { data, error } = schema.safeParse(value);
  if (!error) return data;
  const { path: keys, message } = error.issues[0]!;
  const suffix = keys.map((key) => (typeof key === 'number' ? `[${key}]` : `.${String(key)}`)).join('');
  return rejectHistory(path + suffix, message.replace(/^Invalid (input|option): /, ''));
}

/** Quotes a value from the input for an error message. */
export function quoteValue(text: string): string {
  return JSON.stringify(text.length > 100 ? `${text.slice(0, 100)}…` : text);
}
