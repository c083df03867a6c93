import { createHash } from 'node:crypto';
import { stringify } from 'safe-stable-stringify';
import type { Entry } from '../protocol/journal/entries.js';
import { EXPORT_VERSION, type Export } from '../protocol/journal/export.js';
import type { ConversationRecord } from './conversation.js';
import type { Reader } from './reader.js';

export async function buildExport(
  reader: Reader,
  { id, uuid, agent, context, options, state }: ConversationRecord,
): Promise<Export> {
  const entries = await reader.readEntries(uuid, { until: state.head });
  const checksums = entries.map(computeChecksum);
  return {
    format: 'longturn',
    version: EXPORT_VERSION,
    id,
    agent,
    ...(options.parent && { parent: options.parent.id }),
    context,
    entries,
    checksums,
  };
}

/** Independent of JSON formatting and key order. */
export function computeChecksum(entry: Entry): string {
  return createHash('sha256').update(stringify(entry)).digest('hex').slice(0, 16);
}
