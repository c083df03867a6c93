import { sql, type RawBuilder } from 'kysely';
import type { Reader } from './reader.js';

/** A subquery for the uuids of conversation `id` and of its sub-agents at any depth. */
export function selectTreeUuids(id: string): RawBuilder<string> {
  return sql`(with recursive tree (uuid) as (
    select uuid from longturn_conversations where id = ${id}
    union all select child.uuid from longturn_conversations as child join tree on child.parent = tree.uuid
  ) select uuid from tree)`;
}

/** The ids of the sub-agents of conversation `id`, at any depth, in which `call` waits or has waited. */
export async function listSubAgentsWithCall({ db }: Reader, id: string, call: string): Promise<string[]> {
  const rows = await db
    .selectFrom('longturn_conversations as c')
    .innerJoin('longturn_entries as e', 'e.conversation', 'c.uuid')
    .select('c.id')
    .distinct()
    .where('c.uuid', 'in', selectTreeUuids(id))
    .where('c.id', '!=', id)
    .where('e.ref', '=', call)
    .where('e.type', '=', 'waiting')
    .execute();
  return rows.map((row) => row.id);
}

export async function listSubAgentIds({ db }: Reader, parentUuid: string): Promise<string[]> {
  const rows = await db.selectFrom('longturn_conversations').select('id').where('parent', '=', parentUuid).execute();
  return rows.map((row) => row.id);
}

/** The sub-agents of conversation `id` at any depth, oldest first. */
export function listSubAgents({ db }: Reader, id: string): Promise<{ id: string; agent: string }[]> {
  return db
    .selectFrom('longturn_conversations')
    .select(['id', 'agent'])
    .where('uuid', 'in', selectTreeUuids(id))
    .where('id', '!=', id)
    .orderBy('created_at')
    .execute();
}
