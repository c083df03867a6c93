import type { StepResult } from '../../protocol/workflow-contract.js';
import { claimRequests } from '../../store/batches/claims.js';
import { addRequest, DIRECT_BATCH_ID, findRequest, takeUnreadRequest } from '../../store/batches/requests.js';
import type { ConversationRecord } from '../../store/conversation.js';
import type { Runtime } from '../runtime.js';

export type WaitingStepResult = StepResult & { parked: string };

/** The entries that leave a conversation's next request as it was. */
const REQUEST_NEUTRAL_TYPES = ['retrying', 'end', 'retry', 'queued', 'context', 'repin', 'repinned', 'budget'];

export function usesBatchCollector({ options }: ConversationRecord): boolean {
  return options.batch === true || options.job !== undefined;
}

/** Queues the next request for the batch collector. Returns false if the conversation must send it itself. */
export async function enqueueBatchRequest({ journal }: Runtime, conversation: ConversationRecord): Promise<boolean> {
  if (!usesBatchCollector(conversation) || (await findRequest(journal, conversation))?.batch === DIRECT_BATCH_ID)
    return false;
  await journal.transaction(async (tx) => {
    await addRequest(tx, conversation);
    const unread = await takeUnreadRequest(tx, conversation);
    const laterEntries = unread ? await tx.readEntryMetadata(conversation.uuid, { after: unread.revision }) : [];
    // If the turn has only failed and been retried since, reuse the unread batch result, which is already billed.
    if (unread && laterEntries.every(({ type }) => REQUEST_NEUTRAL_TYPES.includes(type)))
      await claimRequests(tx, unread.unread_batch!, [
        { request: { ...unread, revision: conversation.state.revision }, maxCostUsd: 0, hasUnboundedCost: false },
      ]);
  });
  return true;
}

/** While this is true, new messages stay queued: appending one would make the pending, billed reply stale. */
export async function hasPendingBatchRequest({ journal }: Runtime, conversation: ConversationRecord): Promise<boolean> {
  const request = usesBatchCollector(conversation) ? await findRequest(journal, conversation) : undefined;
  return request !== undefined && request.batch !== DIRECT_BATCH_ID;
}

export function getWaitingStepResult({ state, options }: ConversationRecord): WaitingStepResult {
  return { seq: state.head, step: state.step, parked: options.batch ? 'a Message Batch' : 'its turn among the rows' };
}
