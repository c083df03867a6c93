import { addUsage, createEmptyUsage, type Usage } from '../protocol/usage.js';
import { toConversationRecord, type ConversationRecord } from '../store/conversation.js';
import type { Reader } from '../store/reader.js';
import { selectTreeUuids } from '../store/sub-agents.js';
import { sumUsage } from '../store/usage/totals.js';
import { toSummary, type Summary } from './views.js';

/** A conversation in a tree of sub-agents. `usage` includes its sub-agents. */
export interface TreeNode extends Omit<Summary, 'context'> {
  /** 0 for the conversation whose tree this is. */
  depth: number;
  /** The wall time of its turns, with their waits, and without the time between turns. */
  durationMs: number;
  /** The usage of its own requests. */
  ownUsage: Usage;
}

/** Lists `root` and its sub-agents depth first, with siblings in the order of their calls. */
export async function readTree(reader: Reader, root: ConversationRecord): Promise<TreeNode[]> {
  const rows = await reader.selectConversations().where('uuid', 'in', selectTreeUuids(root.id)).execute();
  const ownTotals = await sumUsage(reader, { root: root.id }, ['conversation']);
  const ownUsages = new Map(ownTotals.map((total) => [total.conversation, total]));
  const turnTimes = await readTurnTimes(reader, root.id);

  const childrenByParent = new Map<string | null, ConversationRecord[]>();
  for (const row of rows) {
    if (!childrenByParent.has(row.parent)) childrenByParent.set(row.parent, []);
    // The context is not returned, so it is not decoded.
    childrenByParent.get(row.parent)!.push(toConversationRecord({ ...row, context: '{}' }, reader.codec));
  }
  const listSubtree = (conversation: ConversationRecord, depth: number): TreeNode[] => {
    const { uuid, state, readAt } = conversation;
    const { context: _context, ...summary } = toSummary(conversation);
    const { endedMs = 0, startedAt = readAt } = turnTimes.get(uuid) ?? {};
    const durationMs = endedMs + (state.ended ? 0 : Math.max(0, readAt - startedAt));
    const ownUsage = addUsage(createEmptyUsage(), ownUsages.get(uuid) ?? createEmptyUsage());
    const children = (childrenByParent.get(uuid) ?? []).sort((a, b) => a.options.parent!.seq - b.options.parent!.seq);
    return [{ ...summary, depth, durationMs, ownUsage }, ...children.flatMap((child) => listSubtree(child, depth + 1))];
  };
  return listSubtree(root, 0);
}

/** By uuid: the total duration of the turns that have ended, and the start of the open one. */
async function readTurnTimes({ db }: Reader, rootId: string) {
  const entries = await db
    .selectFrom('longturn_entries')
    .select(['conversation', 'type', 'at'])
    .where('conversation', 'in', selectTreeUuids(rootId))
    .where('type', 'in', ['turn', 'retry', 'fork', 'end'])
    .orderBy('seq')
    .execute();
  const turnTimes = new Map<string, { endedMs: number; startedAt?: number }>();
  for (const { conversation, type, at } of entries) {
    // The turns before a `fork` entry are inherited.
    const { endedMs = 0, startedAt = at } = (type !== 'fork' && turnTimes.get(conversation)) || {};
    turnTimes.set(conversation, type === 'end' ? { endedMs: endedMs + at - startedAt } : { endedMs, startedAt: at });
  }
  return turnTimes;
}
