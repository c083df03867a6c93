import { sql } from 'kysely';
import type { EntryMetadata } from '../../protocol/journal/entries.js';
import { resolveModel, type ModelAlias } from '../../protocol/messages/models.js';
import { getTotalTokens, toModelUsage } from '../../protocol/usage.js';
import type { NewConversation } from '../conversation.js';
import { toBareEntry } from '../reader.js';
import type { Db, Tables } from '../schema.js';

const PAGE_SIZE = 500;
const BACKFILL_TYPES = ['pin', 'response', 'reply', 'summary', 'discarded'] as const;
/** Floating point on both databases, so that no count that an API reports can make a commit fail. */
const NUMBER_COLUMNS = [
  'requests',
  'input_tokens',
  'output_tokens',
  'cache_read_input_tokens',
  'cache_creation_input_tokens',
  'compaction_tokens',
  'web_search_requests',
  'web_fetch_requests',
  'usd',
];

type UsageRow = Tables['longturn_usage'];

/**
 * Creates `longturn_usage`. A trigger fills it from the `usage_by_model` of each new entry, so that a step needs no
 * further statement. A fork's copy of an entry has no `usage_by_model`.
 */
export async function createUsageTable(tx: Db, isPostgres: boolean): Promise<void> {
  const runStatement = (statement: string) => sql.raw(statement).execute(tx);
  await runStatement('alter table longturn_entries add column usage_by_model text');
  await runStatement(`
    create table longturn_usage (
      conversation text not null, at bigint not null, agent text not null, model text not null,
      ${NUMBER_COLUMNS.map((name) => `${name} double precision`)})`);
  await backfillUsage(tx);
  await runStatement('create index longturn_usage_conversation on longturn_usage (conversation, at)');
  await runStatement('create index longturn_usage_time on longturn_usage (at)');

  const items = isPostgres ? 'json_array_elements(new.usage_by_model::json)' : 'json_each(new.usage_by_model)';
  const body = `begin
    insert into longturn_usage
    select new.conversation, new.at, c.agent, item.value ->> 'model',
      ${NUMBER_COLUMNS.map((name) => `cast(item.value ->> '${name}' as double precision)`)}
    from longturn_conversations as c, ${items} as item where c.uuid = new.conversation;
    ${isPostgres ? 'return null;' : ''} end`;
  if (isPostgres)
    await runStatement(
      `create or replace function longturn_record_usage() returns trigger language plpgsql as $$ ${body} $$`,
    );
  await runStatement(`
    create trigger longturn_record_usage after insert on longturn_entries for each row
    when (new.usage_by_model is not null) ${isPostgres ? 'execute function longturn_record_usage()' : body}`);
}

/** Reads no content, so it counts each earlier request under the model that was requested. */
async function backfillUsage(tx: Db): Promise<void> {
  const forkSeqs = await readForkSeqs(tx);
  // One commit adds a `discarded` entry to a sub-agent and to its ancestors. Only the deepest one counts.
  const discardedRows = new Map<string, { depth: number; row: UsageRow }>();
  let pinnedModel = '';
  let modelAlias: ModelAlias | undefined;
  let page = await readEntryPage(tx, { conversation: '', seq: 0 });
  for (; page.length > 0; page = await readEntryPage(tx, page.at(-1)!)) {
    const rows: UsageRow[] = [];
    for (const { conversation, agent, settings, commit_id: commitId, ...columns } of page) {
      const entry: EntryMetadata<(typeof BACKFILL_TYPES)[number]> = toBareEntry(columns);
      if (entry.type === 'pin') [pinnedModel, modelAlias] = [entry.model, undefined];
      if (entry.type === 'reply') modelAlias = entry.modelAlias ?? modelAlias;
      const isInherited = entry.seq < (forkSeqs.get(conversation) ?? 0);
      if (entry.type === 'pin' || isInherited || 'counted' in entry || getTotalTokens(entry.usage) === 0) continue;
      const usage = toModelUsage(resolveModel(pinnedModel, { modelAlias }), entry.usage, 1);
      const row = { conversation, at: entry.at, agent, ...usage };
      if (entry.type !== 'discarded') rows.push(row);
      else {
        const depth = (JSON.parse(settings) as NewConversation['options']).parent?.depth ?? 0;
        const key = `${commitId}/${entry.attempt}`;
        if (depth > (discardedRows.get(key)?.depth ?? -1)) discardedRows.set(key, { depth, row });
      }
    }
    await insertUsageRows(tx, rows);
  }
  await insertUsageRows(
    tx,
    Array.from(discardedRows.values(), ({ row }) => row),
  );
}

/** The `seq` of each fork's own `fork` entry, by uuid. The entries before it are inherited. */
async function readForkSeqs(tx: Db): Promise<Map<string, number>> {
  const rows = await tx
    .selectFrom('longturn_entries')
    .select((eb) => ['conversation', eb.fn.max('seq').as('seq')])
    .where('type', '=', 'fork')
    .groupBy('conversation')
    .execute();
  return new Map(rows.map(({ conversation, seq }) => [conversation, seq]));
}

function readEntryPage(tx: Db, after: { conversation: string; seq: number }) {
  const page = tx
    .selectFrom('longturn_entries')
    .select(['conversation', 'seq', 'type', 'turn', 'step', 'at', 'facts'])
    // SQLite reads past `content` to reach this column, so it is selected only where it is needed.
    .select(sql<string | null>`case when type = 'discarded' then commit_id end`.as('commit_id'))
    .where('type', 'in', BACKFILL_TYPES)
    .where(sql<boolean>`(conversation, seq) > (${after.conversation}, ${after.seq})`)
    .orderBy('conversation')
    .orderBy('seq')
    .limit(PAGE_SIZE);
  return tx
    .selectFrom(page.as('e'))
    .innerJoin('longturn_conversations as c', 'c.uuid', 'e.conversation')
    .selectAll('e')
    .select(['c.agent', 'c.settings'])
    .orderBy('e.conversation')
    .orderBy('e.seq')
    .execute();
}

async function insertUsageRows(tx: Db, rows: UsageRow[]): Promise<void> {
  for (let start = 0; start < rows.length; start += PAGE_SIZE)
    await tx
      .insertInto('longturn_usage')
      .values(rows.slice(start, start + PAGE_SIZE))
      .execute();
}
