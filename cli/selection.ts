import type { Filter, Longturn } from '../client/index.js';
import { LongturnError } from '../protocol/errors.js';

const PAGE_SIZE = 1000;

interface Selection {
  /** Restricts the selection to these agents' conversations. */
  agents?: ReadonlyMap<string, unknown>;
  /** The most matches to take. Their sub-agents are not counted. */
  limit?: number;
}

/** The ids of the conversations that match `filter`, newest first, each followed by its sub-agents. Throws if none does. */
export async function selectConversations(
  longturn: Longturn,
  filter: Filter,
  { agents, limit = Infinity }: Selection = {},
): Promise<string[]> {
  const isSelected = ({ agent }: { agent: string }) => !agents || filter.agent === agent || agents.has(agent);
  const ids = new Set<string>();
  let matchCount = 0;
  for (let after: string | undefined; matchCount < limit;) {
    const page = await longturn.list({ ...filter, limit: PAGE_SIZE, after });
    for (const match of page.filter(isSelected).slice(0, limit - matchCount)) {
      matchCount++;
      for (const { id } of [match, ...(await readSubAgents(longturn, match.id))].filter(isSelected)) ids.add(id);
    }
    if (page.length < PAGE_SIZE) break;
    after = page.at(-1)!.cursor;
  }
  if (ids.size > 0) return [...ids];
  const scope = agents && !filter.agent ? ` of agent ${[...agents.keys()].join(' or ')}` : '';
  const filterJson = JSON.stringify(filter);
  const cause = filterJson === '{}' ? 'is in the journal' : `matches the filters ${filterJson}`;
  throw new LongturnError('invalid_input', `No conversation${scope} ${cause}. \`longturn list\` shows what there is.`);
}

export async function readSubAgents(longturn: Longturn, id: string): Promise<{ id: string; agent: string }[]> {
  const [{ getSession }, { listSubAgents }] = await Promise.all([
    import('../client/session.js'),
    import('../store/sub-agents.js'),
  ]);
  return listSubAgents(getSession(longturn).journal, id);
}
