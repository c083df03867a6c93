import { sql, type Expression, type ExpressionBuilder, type SqlBool } from 'kysely';
import { LongturnError } from '../protocol/errors.js';
import type { ErrorKind, Status } from '../protocol/outcome.js';
import {
  computeLabels,
  getFailureGroupLabel,
  getForkLabel,
  toConversationRecord,
  type ConversationRecord,
} from './conversation.js';
import { type Reader } from './reader.js';
import type { Tables } from './schema.js';
import { selectTreeUuids } from './sub-agents.js';

export interface ConversationQuery {
  /** A conversation's id. Matches it and its sub-agents at any depth. */
  root?: string;
  idContains?: string;
  /** The uuid of the conversation whose forks match. */
  forkSource?: string;
  agent?: string;
  statuses?: readonly Status[];
  errorKind?: ErrorKind;
  /** With `maxAgeMs`, the failure itself must be that recent. */
  failureGroup?: string;
  /** Each field must equal the same top-level field of the conversation's context. */
  context?: Record<string, unknown>;
  /** Bounds on the time since the conversation's last update. */
  minAgeMs?: number;
  maxAgeMs?: number;
  /** Excludes sub-agents' conversations. */
  topLevel?: boolean;
}

export interface Paging {
  limit: number;
  /** The `cursor` of the last item of the previous page. */
  after?: string;
}

export type ConditionBuilder = ExpressionBuilder<Tables & { c: Tables['longturn_conversations'] }, 'c'>;

function getQueryLabels({ forkSource, failureGroup, context = {} }: ConversationQuery): string[] {
  return [
    ...(forkSource ? [getForkLabel(forkSource)] : []),
    ...(failureGroup ? [getFailureGroupLabel(failureGroup)] : []),
    ...computeLabels(context),
  ];
}

export function buildFilter(reader: Reader, eb: ConditionBuilder, query: ConversationQuery): Expression<SqlBool> {
  const hasLabel = (label: string) =>
    eb.exists(
      eb
        .selectFrom('longturn_labels')
        .select('label')
        .whereRef('conversation', '=', 'c.uuid')
        .where('label', '=', label),
    );
  const conditions: (Expression<SqlBool> | false)[] = [
    query.root !== undefined && eb('c.uuid', 'in', selectTreeUuids(query.root)),
    query.idContains !== undefined &&
      sql<SqlBool>`lower(c.id) like lower(${`%${query.idContains.replace(/[!%_]/g, '!$&')}%`}) escape '!'`,
    query.agent !== undefined && eb('c.agent', '=', query.agent),
    query.statuses?.length ? eb('c.status', 'in', query.statuses) : false,
    query.errorKind !== undefined && eb('c.error_kind', '=', query.errorKind),
    query.minAgeMs !== undefined && eb('c.updated_at', '<', reader.getTimeSql(-query.minAgeMs)),
    // Implied by the previous condition, but `created_at` has an index.
    query.minAgeMs !== undefined && eb('c.created_at', '<', reader.getTimeSql(-query.minAgeMs)),
    query.maxAgeMs !== undefined && eb('c.updated_at', '>=', reader.getTimeSql(-query.maxAgeMs)),
    query.maxAgeMs !== undefined &&
      query.failureGroup !== undefined &&
      eb.exists(
        eb
          .selectFrom('longturn_failures')
          .select('seq')
          .whereRef('conversation', '=', 'c.uuid')
          .where('group_id', '=', query.failureGroup)
          .where('at', '>=', reader.getTimeSql(-query.maxAgeMs)),
      ),
    query.topLevel === true && eb('c.parent', 'is', null),
    ...getQueryLabels(query).map(hasLabel),
  ];
  return eb.and(conditions.filter((condition) => condition !== false));
}

/** A context filter orders by the label index, so that a page's cost is independent of the number of matches. */
function selectMatchingConversations(reader: Reader, query: ConversationQuery) {
  const [label] = getQueryLabels(query);
  const select = reader.db
    .selectFrom('longturn_conversations as c')
    .where((eb) => buildFilter(reader, eb, query))
    .$if(label !== undefined, (unjoined) =>
      unjoined.innerJoin('longturn_labels as l', (join) =>
        join.onRef('l.conversation', '=', 'c.uuid').on('l.label', '=', label!),
      ),
    );
  const [time, uuid] = label === undefined ? ['c.created_at', 'c.uuid'] : ['l.created_at', 'l.conversation'];
  return { select, order: [sql.ref(time), sql.ref(uuid)] as const };
}

export function parseCursor(cursor: string): [time: number, uuid: string, seq: number] {
  const [, time, uuid, seq] = /^(\d{1,15})_([\da-f-]{36})(?:_(\d{1,9}))?$/.exec(cursor) ?? [];
  if (!uuid) throw new LongturnError('invalid_input', '`after` must be the `cursor` of the last item of a page.');
  return [Number(time), uuid, Number(seq ?? 0)];
}

/** Newest first. */
export async function listConversations(
  reader: Reader,
  query: ConversationQuery,
  { limit, after }: Paging,
): Promise<(ConversationRecord & { cursor: string })[]> {
  const { select, order } = selectMatchingConversations(reader, query);
  const [time, uuid] = after === undefined ? [] : parseCursor(after);
  const rows = await select
    .selectAll('c')
    .select(reader.getTimeSql().as('read_at'))
    .$if(after !== undefined, (page) => page.where(sql<SqlBool>`(${sql.join(order)}) < (${time}, ${uuid})`))
    .orderBy(order[0], 'desc')
    .orderBy(order[1], 'desc')
    .limit(limit)
    .execute();
  return rows.map((row) => ({ ...toConversationRecord(row, reader.codec), cursor: `${row.created_at}_${row.uuid}` }));
}

export async function countConversations(reader: Reader, query: ConversationQuery): Promise<number> {
  const { select } = selectMatchingConversations(reader, query);
  return (await select.select((eb) => eb.fn.countAll<number>().as('count')).executeTakeFirstOrThrow()).count;
}

const SCAN_PAGE_SIZE = 500;

/** Reads pages until `limit` items match, for a filter on fields that have no column. */
export async function scanPages<Item extends { cursor: string }>(
  paging: Paging,
  readPage: (paging: Paging) => Promise<Item[]>,
  isMatch: (item: Item) => boolean,
): Promise<Item[]> {
  const matches: Item[] = [];
  for (let page = paging; ;) {
    const items = await readPage(page);
    matches.push(...items.filter(isMatch));
    if (matches.length >= paging.limit || items.length < page.limit) return matches.slice(0, paging.limit);
    page = { limit: SCAN_PAGE_SIZE, after: items.at(-1)!.cursor };
  }
}
