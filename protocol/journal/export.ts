import type { Entry } from './entries.js';

export const EXPORT_VERSION = 1;

/** A conversation as JSON. Users store these files, so a change of shape needs a new version and a migration. */
export interface Export {
  format: 'longturn';
  version: typeof EXPORT_VERSION;
  id: string;
  agent: string;
  /** Set in a sub-agent's export: the id of the conversation that started it. */
  parent?: string;
  context: Record<string, unknown>;
  entries: Entry[];
  /** One checksum per entry, so that a replay detects edits. Remove the field to edit a file intentionally. */
  checksums?: string[];
}

/** The context in effect just before the entry `seq`. `Export.context` is the latest, and `seq` 0 gives the first. */
export function getContextAt(
  { context, entries }: Pick<Export, 'context' | 'entries'>,
  seq: number,
): Export['context'] {
  const lastEndSeq = entries.findLast((entry) => entry.type === 'end' && entry.seq < seq)?.seq ?? 0;
  const isLater = (entry: Entry<'context'>) => entry.seq >= seq || (entry.deferred && entry.seq > lastEndSeq);
  return entries.filter((entry) => entry.type === 'context').find(isLater)?.content.previous ?? context;
}
