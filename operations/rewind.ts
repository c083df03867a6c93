import { randomUUID } from 'node:crypto';
import { LongturnError } from '../protocol/errors.js';
import { diffManifests } from '../protocol/files/manifest.js';
import { mergeNames } from '../protocol/journal/approvals.js';
import type { EntryMetadata } from '../protocol/journal/entries.js';
import { recordRewind, SetAsideRanges } from '../protocol/journal/rewind.js';
import { buildMessageContent } from '../protocol/messages/content.js';
import { checkName } from '../store/conversation.js';
import type { FileStore } from '../store/files/index.js';
import { Upload } from '../store/files/upload.js';
import type { Change, Transaction } from '../store/transaction.js';
import { locateMessage } from '../store/turns.js';
import { checkGate, SHARED_ENTRY_TYPES } from './fork.js';
import { queueMessage, toAuthors, type Message } from './send.js';
import { interruptWithSubAgents } from './sub-agents.js';

export interface RewindOptions {
  /** Replaces the turn's message. Default: that message again. */
  message?: Message;
  /** Who rewinds. Like the author of the original message, they cannot approve the new turn's calls that name a role. */
  by?: string;
  /** An idempotency key: a second rewind with the same key is ignored. It is also the new turn's id. */
  key?: string;
  /** Whether each call that is not `readOnly` needs approval, since it may have been made already. Default true. */
  gate?: boolean;
}

/** Validates a rewind before any write, and returns the new turn's id and a function that performs the rewind. */
export function prepareRewind(turnId: string, { message, by, key = randomUUID(), gate = true }: RewindOptions) {
  checkName("A turn's id", turnId);
  checkName('A key', key);
  checkGate(gate);
  const requesters = toAuthors(by);
  const replacement = message === undefined ? undefined : buildMessageContent(message);

  async function rewind(tx: Transaction, change: Change, files: FileStore): Promise<void> {
    const { conversation } = change;
    if (await isRepeatedRewind(tx, change, turnId, key)) return;
    await locateMessage(tx, conversation, turnId);
    const storedEntries = await tx.readEntryMetadata(conversation.uuid, { types: SHARED_ENTRY_TYPES });
    // This also appends the queued messages to a turn, so that they are set aside with it.
    await interruptWithSubAgents(tx, change);
    const entries = [...storedEntries, ...change.entries];
    const originals = selectTurnMessages(conversation.id, entries, turnId);
    const messages = originals.map(({ id }) => ({ id: id === turnId ? key : randomUUID(), replaces: id }));
    const earlierState = recordRewind(change, entries, { id: key, fromTurn: originals[0]!.turn, messages, by, gate });
    await restoreFiles(tx, change, files, earlierState.files?.snapshot);

    for (const [index, { id, replaces }] of messages.entries()) {
      const filter = { ref: replaces, types: ['queued', 'message'], limit: 1 } as const;
      const original = (await tx.readEntries(conversation.uuid, filter))[0]!;
      const edit = replaces === turnId ? replacement : undefined;
      const { authors } = originals[index]!;
      // A fork clears a message that the API rejected.
      if (!edit && original.content.length === 0) {
        if (replaces !== turnId) continue;
        throw new LongturnError('invalid_input', `Turn "${turnId}" has no content to send again. Give \`message\`.`);
      }
      queueMessage(change, {
        id,
        media: edit?.media ?? original.media,
        content: edit?.blocks ?? original.content,
        limits: 'limits' in original ? original.limits : undefined,
        authors: edit ? mergeNames(requesters, authors) : mergeNames(authors, requesters),
      });
    }
  }
  return { id: key, rewind };
}

/** Commits the difference as a new snapshot, so that each step still has the files that it left. No content is copied. */
async function restoreFiles(tx: Transaction, change: Change, { snapshots, packs }: FileStore, snapshotId?: string) {
  const { uuid, state } = change.conversation;
  if (snapshotId === state.files?.snapshot) return;
  const target = await snapshots.loadManifest(tx, uuid, snapshotId);
  const current = await snapshots.loadManifest(tx, uuid, state.files?.snapshot);
  await snapshots.commitChanges(tx, change, new Upload(packs, uuid, current), diffManifests(current, target));
}

/** Throws `conflict` if `key` is the id of any other message. */
async function isRepeatedRewind(tx: Transaction, { conversation }: Change, turnId: string, key: string) {
  const [entry] = await tx.readEntryMetadata(conversation.uuid, { ref: key, limit: 1 });
  if (!entry) return false;
  if (entry.type === 'rewind' && entry.messages.at(-1)!.replaces === turnId) return true;
  const message = `Conversation "${conversation.id}" already has a message with the key "${key}". Choose another \`key\`.`;
  throw new LongturnError('conflict', message);
}

/** The messages of the turn that answers `turnId`, up to and including that message. */
function selectTurnMessages(conversationId: string, entries: EntryMetadata[], turnId: string) {
  const messages = entries.filter((entry) => entry.type === 'message');
  const target = messages.find(({ id }) => id === turnId);
  if (!target)
    throw new LongturnError('conflict', `Message "${turnId}" was not delivered, so it has no turn to rewind to.`);
  const turnEntry = entries.find(({ type, turn }) => type === 'turn' && turn === target.turn)!;
  // A turn that was itself replaced is still a valid target, since the transcript before it is unchanged.
  if (new SetAsideRanges(entries).has(turnEntry.seq - 1)) {
    const problem = `Turn "${turnId}" of "${conversationId}" was set aside by a rewind to an earlier turn`;
    throw new LongturnError('conflict', `${problem}. Rewind to a current turn, or fork at one of its steps.`);
  }
  return messages.filter(({ turn, seq }) => turn === target.turn && seq <= target.seq);
}
