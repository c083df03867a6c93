import { LongturnError } from '../protocol/errors.js';
import { isBusy } from '../protocol/journal/state.js';
import type { ConversationRecord } from '../store/conversation.js';
import { countConversations, listConversations, type ConversationQuery } from '../store/listing.js';
import type { Reader } from '../store/reader.js';
import type { Change, Transaction } from '../store/transaction.js';
import { toQuery, type Filter } from './filters.js';
import { deleteConversations } from './delete.js';
import type { Session } from './session.js';

export interface BulkOptions {
  /** Finds the conversations and changes nothing. */
  dryRun?: boolean;
  onProgress?(progress: { done: number; total: number }): void;
}

/** A conversation as it was when it was listed. */
export type ListedConversation = Pick<ConversationRecord, 'id' | 'uuid'> & { state: { head: number } };

export const PAGE_SIZE = 50;

/** Yields the top-level matches: a sub-agent is retried and deleted through its parent. */
export async function* readPages(reader: Reader, query: ConversationQuery): AsyncGenerator<ConversationRecord[]> {
  for (let after: string | undefined; ;) {
    const page = await listConversations(reader, { ...query, topLevel: true }, { limit: PAGE_SIZE, after });
    if (page.length === 0) return;
    yield page;
    after = page.at(-1)!.cursor;
  }
}

/** Locks the conversations in `page`, and returns those that have not changed since they were listed. */
export async function lockUnchanged(tx: Transaction, page: ListedConversation[]): Promise<Change[]> {
  const changes: Change[] = [];
  for (const { id, uuid, state } of page) {
    const change = await tx.tryLock(id);
    if (change?.conversation.uuid === uuid && change.state.head === state.head) changes.push(change);
  }
  return changes;
}

export async function pruneConversations(session: Session, filter: Filter, options: BulkOptions) {
  if (filter.olderThan === undefined)
    throw new LongturnError('invalid_input', "prune needs `olderThan`, such as '30 days'.");
  const query = toQuery({ ...filter, status: filter.status ?? ['completed', 'stopped', 'failed'] });
  if (!query.statuses?.length || query.statuses.some((status) => status === 'running' || status === 'waiting')) {
    const message = `prune accepts only completed, stopped or failed as \`status\`; got ${JSON.stringify(filter.status)}. Delete other conversations by id.`;
    throw new LongturnError('invalid_input', message);
  }
  const total = await countConversations(session.journal, { ...query, topLevel: true });
  const ids: string[] = [];
  let done = 0;
  for await (const page of readPages(session.journal, query)) {
    const matches = page.filter(({ state }) => !state.scheduled);
    ids.push(...(options.dryRun ? matches : await deleteUnchanged(session, matches)).map(({ id }) => id));
    options.onProgress?.({ done: Math.min((done += page.length), total), total });
  }
  if (!options.dryRun) await session.journal.purgeDeletedContent();
  return { ids };
}

async function deleteUnchanged(session: Session, page: ConversationRecord[]): Promise<ConversationRecord[]> {
  let changes: Change[] = [];
  await deleteConversations(
    session,
    async (tx) => (changes = (await lockUnchanged(tx, page)).filter(({ state }) => !isBusy(state))),
  );
  return changes.map(({ conversation }) => conversation);
}
