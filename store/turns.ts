import { LongturnError } from '../protocol/errors.js';
import type { Entry, EntryIndex } from '../protocol/journal/entries.js';
import type { TurnResult } from '../protocol/outcome.js';
import { createEmptyUsage } from '../protocol/usage.js';
import { createUnknownConversationError, type ConversationRecord } from './conversation.js';
import type { Reader } from './reader.js';

type ConversationIdentity = Pick<ConversationRecord, 'id' | 'uuid'>;

/** Returns a message's `first` entry, and those that `queued` it, `appended` it to the transcript or `cancelled` it. */
export async function locateMessage(reader: Reader, { id, uuid }: ConversationIdentity, messageId: string) {
  const types = ['scheduled', 'unscheduled', 'queued', 'message'] as const;
  const entries = await reader.readEntryMetadata(uuid, { ref: messageId, types });
  const findEntry = (entryType: string) => entries.find(({ type }) => type === entryType);
  const [first] = entries;
  if (first)
    return { first, queued: findEntry('queued'), appended: findEntry('message'), cancelled: findEntry('unscheduled') };
  const message = `Conversation "${id}" has no turn "${messageId}". Use the \`id\` that \`send\` gave.`;
  throw new LongturnError('unknown_turn', message);
}

/** The `end` entry of the turn that handles `messageId`. Undefined while the turn is open or reopened by a retry. */
export async function findTurnEnd(
  reader: Reader,
  identity: ConversationIdentity,
  messageId: string,
): Promise<Entry<'end'> | undefined> {
  const current = await reader.findConversation(identity.id);
  if (current?.uuid !== identity.uuid) throw createUnknownConversationError(identity.id);
  const { appended, cancelled } = await locateMessage(reader, identity, messageId);
  if (cancelled) return createCancelledEnd(cancelled);
  const { turn, ended, head } = current.state;
  if (!appended || appended.seq > head || (appended.turn === turn && !ended)) return undefined;
  return reader.findLastEntry(identity.uuid, { types: ['end'], turn: appended.turn, after: appended.seq, until: head });
}

/** A scheduled message that was cancelled has no turn, so its result is not stored. */
function createCancelledEnd({ seq, turn, step, at }: EntryIndex): Entry<'end'> {
  const error = { kind: 'interrupted', message: 'The scheduled message was cancelled.', step } as const;
  const ending = { status: 'stopped', stopReason: 'cancelled', kind: error.kind } as const;
  return { type: 'end', seq, turn, step, at, ending, usage: createEmptyUsage(), content: { text: '', error } };
}

export function toTurnResult(id: string, { ending, usage, content }: Entry<'end'>): TurnResult {
  const { text, output, error = null } = content;
  const { status, stopReason } = ending;
  return { id, status, stopReason, text, ...(output !== undefined && { output }), usage, error };
}
