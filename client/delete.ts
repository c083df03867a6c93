import { interruptWithSubAgents, notifyParentOfDeletion } from '../operations/sub-agents.js';
import type { ConversationRecord } from '../store/conversation.js';
import { deleteConversationTree } from '../store/lineage.js';
import { relayWaitEntries } from '../store/relay.js';
import type { Change, Transaction } from '../store/transaction.js';
import { cancelJobs } from '../temporal/cancel.js';
import { wakeConversation } from '../temporal/wake.js';
import type { Session } from './session.js';

/** Interrupts and deletes the conversations that `lockConversations` returns. */
export async function deleteConversations(
  session: Session,
  lockConversations: (tx: Transaction) => Promise<Change[]>,
): Promise<void> {
  const { journal } = session;
  const interruptedIds = new Set<string>();
  const deleted = await journal.transaction(async (tx) => {
    const records: ConversationRecord[] = [];
    await tx.lockLineage();
    for (const change of await lockConversations(tx)) {
      await interruptWithSubAgents(tx, change);
      for (const { wakeRequest, conversation } of tx.changes.values())
        if (wakeRequest) interruptedIds.add(conversation.id);
      // The flush does not see deleted conversations, so their withdrawn approval requests are relayed here.
      await relayWaitEntries(tx);
      records.push(...(await deleteConversationTree(tx, change.conversation)));
    }
    return records;
  });
  // Use a separate transaction, since lock order is parent before sub-agent. After a crash here, the sweeper does it.
  for (const child of deleted.filter(({ options }) => options.parent))
    await session.commit((tx) => notifyParentOfDeletion(tx, child));
  for (const conversation of deleted.filter(
    ({ id, state }) => interruptedIds.has(id) || state.orphans.length > 0 || state.scheduled,
  )) {
    journal.live.publish(conversation.uuid, { type: 'changed', ended: true });
    // Best effort: a workflow that misses this signal closes when it next wakes and finds no conversation.
    await session
      .temporal()
      .then((client) =>
        Promise.all([wakeConversation(client, journal, conversation), cancelJobs(client, conversation.state.orphans)]),
      )
      .catch(() => {});
  }
  // Workers delete the content that remains, as when the bucket is unreachable.
  await session.files.packs.deleteExpiredPacks().catch(() => {});
}
