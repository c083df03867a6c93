import { sql, type SqlBool } from 'kysely';
import { applyDueEscalation, getApprovalRequest, type ApprovalRequest } from '../protocol/journal/approvals.js';
import type { Entry } from '../protocol/journal/entries.js';
import { type WaitReason, getPendingCalls, type State } from '../protocol/journal/state.js';
import {
  buildFilter,
  parseCursor,
  scanPages,
  type ConditionBuilder,
  type ConversationQuery,
  type Paging,
} from './listing.js';
import { toBareEntry, type Reader } from './reader.js';

/** SQLite limits the depth of an expression. */
const MAX_ROLES_IN_SQL = 200;

export interface WaitRecord {
  conversation: string;
  agent: string;
  context: Record<string, unknown>;
  entry: Entry<'waiting'>;
  /** The request with the approvals and the escalation since `entry`. */
  request: ApprovalRequest;
  cursor: string;
}

export interface WaitQuery extends ConversationQuery {
  reasons: readonly WaitReason[];
  tool?: string;
  call?: string;
  /** Skips waits that none of these roles can ever decide, so that `matchesRequest` sees fewer rows. */
  roles?: readonly string[];
  matchesRequest(request: ApprovalRequest): boolean;
}

/** The request of the wait `seq` at time `now`, even if no worker has recorded its escalation yet. */
export function getCurrentRequest(state: State, seq: number, now: number): ApprovalRequest {
  const call = getPendingCalls(state).find(({ wait }) => wait?.seq === seq);
  return applyDueEscalation(getApprovalRequest(call?.wait ?? { seq }), now);
}

/** Oldest first. Excludes waits past their deadline, even if no worker has recorded the timeout yet. */
export async function listWaits(reader: Reader, query: WaitQuery, paging: Paging): Promise<WaitRecord[]> {
  const { codec } = reader;
  const rows = await scanPages(
    paging,
    (page) => readWaitRows(reader, query, page),
    ({ request }) => query.matchesRequest(request),
  );
  return rows.map((row) => ({
    conversation: row.id,
    agent: row.agent,
    context: codec.decode(row.context),
    entry: { ...toBareEntry<'waiting'>(row), content: codec.decode(row.content!) },
    request: row.request,
    cursor: row.cursor,
  }));
}

async function readWaitRows(reader: Reader, query: WaitQuery, { limit, after }: Paging) {
  let select = reader.db
    .selectFrom('longturn_waits as w')
    .innerJoin('longturn_conversations as c', 'c.uuid', 'w.conversation')
    .innerJoin('longturn_entries as e', (join) =>
      join.onRef('e.conversation', '=', 'w.conversation').onRef('e.seq', '=', 'w.seq'),
    )
    .select(['c.id', 'c.uuid', 'c.agent', 'c.context', 'c.state', reader.getTimeSql().as('read_at')])
    .select(['e.seq', 'e.type', 'e.turn', 'e.step', 'e.at', 'e.facts', 'e.content'])
    .where((eb) => buildFilter(reader, eb as unknown as ConditionBuilder, query))
    .where('w.reason', 'in', query.reasons)
    .where((eb) => eb('w.deadline', 'is', null).or('w.deadline', '>', reader.getTimeSql()));
  if (query.call !== undefined) select = select.where('e.ref', '=', query.call);
  if (query.tool !== undefined) select = select.where('w.tool', '=', query.tool);
  if (query.roles && query.roles.length <= MAX_ROLES_IN_SQL) {
    // The two dialects have no substring test in common that is case-sensitive and needs no escaping.
    const roleTests = query.roles.map((role) => sql<SqlBool>`replace(w.roles, ${JSON.stringify(role)}, '') != w.roles`);
    select = select.where((eb) => eb.or([eb('w.roles', 'is', null), ...roleTests]));
  }
  if (after !== undefined) {
    select = select.where((eb) =>
      eb(eb.refTuple('w.since', 'w.conversation', 'w.seq'), '>', eb.tuple(...parseCursor(after))),
    );
  }
  const rows = await select.orderBy('w.since').orderBy('w.conversation').orderBy('w.seq').limit(limit).execute();
  return rows.map((row) => ({
    ...row,
    request: getCurrentRequest(JSON.parse(row.state) as State, row.seq, row.read_at),
    cursor: `${row.at}_${row.uuid}_${row.seq}`,
  }));
}
