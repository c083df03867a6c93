import { createHash } from 'node:crypto';
import { stringify } from 'safe-stable-stringify';
import { getErrorMessage } from '../../protocol/errors.js';
import type { Draft } from '../../protocol/journal/draft.js';
import { DEPTH_PROBLEM, exceedsDepth } from '../../protocol/json.js';
import { readApiMessage } from './api-messages.js';
import { EntryBuilder } from './entry-builder.js';
import { rejectHistory, type HistoryItem } from './items.js';
import { readUiMessage } from './ui-messages.js';

/** A request can have 100,000 messages, and an import adds notes and results to these. */
const MAX_MESSAGES = 50_000;
export const MAX_HISTORY_CHARS = 200_000_000;
/** `JSON.stringify` escapes a surrogate only if it is unpaired. An escaped backslash is matched so that it is skipped. */
const UNPAIRED_SURROGATE = /\\\\|\\ud[89a-f][\da-f]{2}/g;

/**
 * Converts Messages API messages or AI SDK UI messages to the entries of a conversation whose turns have all ended.
 * `digest` identifies what was said, whatever its JSON formatting and metadata. Throws `invalid_input`.
 */
export function convertHistory(messages: unknown): { draft: Draft; digest: string } {
  if (!Array.isArray(messages))
    rejectHistory('messages', `expected an array; got ${messages === null ? 'null' : typeof messages}`);
  const items: HistoryItem[] = [];
  const hash = createHash('sha256');
  let charCount = 0;
  for (const [index, message] of messages.entries()) {
    const path = `messages[${index}]`;
    const json = serializeMessage(message, path);
    if ((charCount += json.length) > MAX_HISTORY_CHARS)
      rejectHistory(path, `a history can have at most ${MAX_HISTORY_CHARS / 1e6} MB of JSON`);
    const copy = JSON.parse(json) as { parts?: unknown } | null;
    for (const item of (copy?.parts ? readUiMessage : readApiMessage)(copy, path)) {
      if (item.role === 'system' ? !item.text.trim() : item.role === 'assistant' && item.content.length === 0) continue;
      if (items.push(item) > MAX_MESSAGES)
        rejectHistory(path, `a history can have at most ${MAX_MESSAGES} messages in the API's format`);
      const results = item.role === 'user' ? item.results.map((result) => ({ ...result, path: '' })) : undefined;
      hash.update(stringify({ ...item, path: '', id: '', results })!);
    }
  }
  if (items.every(({ role }) => role === 'system'))
    rejectHistory('messages', 'expected at least one user or assistant message');
  const draft = new EntryBuilder(items).build();
  const digest = hash.digest('hex');
  draft.add({ type: 'imported', content: { digest } });
  return { draft, digest };
}

function serializeMessage(message: unknown, path: string): string {
  if (exceedsDepth(message)) rejectHistory(path, `it ${DEPTH_PROBLEM}`);
  try {
    return (JSON.stringify(message) ?? 'null').replace(UNPAIRED_SURROGATE, (escape) =>
      escape.length > 2 ? '\ufffd' : escape,
    );
  } catch (error) {
    return rejectHistory(path, `it must be JSON (${getErrorMessage(error).split('\n')[0]})`);
  }
}
