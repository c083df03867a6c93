import { SetAsideRanges } from '../protocol/journal/rewind.js';
import type { ConversationRecord } from './conversation.js';
import type { Reader } from './reader.js';

/** Reads which entries are set aside, among those after `afterSeq`. It needs no query unless one of them is a rewind. */
export async function readSetAsideRanges(
  reader: Reader,
  { uuid, state: { rewindSeq = 0 } }: Pick<ConversationRecord, 'uuid' | 'state'>,
  afterSeq = 0,
): Promise<SetAsideRanges> {
  const filter = { types: ['rewind'], after: afterSeq, until: rewindSeq } as const;
  return new SetAsideRanges(rewindSeq > afterSeq ? await reader.readEntryMetadata(uuid, filter) : []);
}
