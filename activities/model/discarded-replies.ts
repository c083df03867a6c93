import { chargeParent, findSubAgentCall, lockWithAncestors } from '../../operations/sub-agents.js';
import { getTotalTokens, type BilledUsage } from '../../protocol/usage.js';
import { chargeBudgets } from '../../store/budgets.js';
import type { ConversationRecord } from '../../store/conversation.js';
import { retryCommit } from '../retries.js';
import type { Runtime } from '../runtime.js';

interface BilledResponse extends BilledUsage {
  attempt: string;
  requestId?: string;
  /** The `seq` of the last entry when the request was built. Default: `conversation.state.head`. */
  afterSeq?: number;
}

/** Records the usage of a response that is not in the transcript, in its conversation, ancestors and budgets. Idempotent. */
export async function recordDiscardedReply(
  runtime: Runtime,
  conversation: ConversationRecord,
  { attempt, usage, usageByModel, requestId, afterSeq = conversation.state.head }: BilledResponse,
): Promise<void> {
  if (getTotalTokens(usage) === 0) return;
  await retryCommit(runtime, () =>
    runtime.journal.transaction(async (tx) => {
      // The usage of a deleted sub-agent is charged to its parent.
      const isDeleted = (await tx.findConversation(conversation.id))?.uuid !== conversation.uuid;
      const parentLink = conversation.options.parent;
      const owner = isDeleted ? parentLink && (await tx.findConversation(parentLink.id)) : conversation;
      const lockedChain =
        owner && (!isDeleted || owner.uuid === parentLink?.uuid) ? await lockWithAncestors(tx, owner) : [];
      // A commit that seemed to fail may have succeeded.
      const types = ['response', 'reply', 'summary', 'discarded'] as const;
      const laterEntries = await tx.readEntryMetadata(conversation.uuid, { types, after: afterSeq });
      if (laterEntries.some((entry) => entry.attempt === attempt)) return;
      await chargeBudgets(tx, conversation.options.budgets, usage);
      if (!lockedChain[0]) return;
      const fact = { type: 'discarded', attempt, usage, requestId } as const;
      lockedChain[0].add({ ...fact, usageByModel, requestTurn: owner!.state.turn });
      // An ancestor whose call has closed, as after an interrupt, is no longer charged through that call.
      for (const [index, parent] of lockedChain.slice(1).entries()) {
        const child = lockedChain[index]!.conversation;
        const call = findSubAgentCall(parent, child);
        if (call) chargeParent(parent, call, child);
        else parent.add({ ...fact, requestTurn: parent.state.turn });
      }
    }),
  );
}
