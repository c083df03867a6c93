import { LongturnError } from '../protocol/errors.js';
import { MAX_MESSAGE_BYTES } from '../protocol/messages/content.js';
import type { Change, Transaction } from '../store/transaction.js';
import { locateMessage } from '../store/turns.js';
import { queueMessage } from './send.js';
import { interruptWithSubAgents } from './sub-agents.js';

/** Queues the scheduled messages that are due, in order. To bound its memory, it may leave some for the next call. */
export async function deliverDueMessages(tx: Transaction, change: Change): Promise<void> {
  let deliveredBytes = 0;
  for (const { seq, deliverAt, bytes } of change.state.scheduled ?? []) {
    if (deliverAt > change.now || deliveredBytes >= MAX_MESSAGE_BYTES) return;
    deliveredBytes += bytes;
    const entry = await tx.getEntry(change.conversation.uuid, seq, 'scheduled');
    const { id, media, authors, limits, content, interrupts } = entry;
    if (interrupts) await interruptWithSubAgents(tx, change);
    // The content is copied, because the `message` entry will refer to this one and reads follow only one reference.
    queueMessage(change, { id, media, authors, limits, content });
  }
}

/** Returns false if the message was already cancelled. Throws if it was delivered, or is unknown. */
export async function cancelScheduledMessage(tx: Transaction, change: Change, messageId: string): Promise<boolean> {
  const { conversation, state } = change;
  if (state.scheduled?.some(({ id }) => id === messageId)) {
    change.add({ type: 'unscheduled', id: messageId });
    // The run closes if it was open only for this message.
    change.requestWake();
    return true;
  }
  if ((await locateMessage(tx, conversation, messageId)).cancelled) return false;
  const problem = `Message "${messageId}" was already delivered to "${conversation.id}"`;
  throw new LongturnError('conflict', `${problem}, so it cannot be cancelled. Interrupt its turn instead.`);
}
