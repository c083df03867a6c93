import { Client, Connection } from '@temporalio/client';
import { connect } from 'longturn/client';
import { runQuery } from '../support/postgres.js';

export const readEntries = (store) =>
  runQuery(
    store,
    `select c.id as conversation, e.seq::int, e.type, e.at::float8, e.ref, e.facts, e.content
     from longturn_entries e join longturn_conversations c on c.uuid = e.conversation order by c.id, e.seq`,
  );

/** Every row of every table, as text. */
export async function readTables(store) {
  const tables = await runQuery(store, "select tablename from pg_tables where schemaname = 'public'");
  const rows = await Promise.all(tables.map(({ tablename }) => runQuery(store, `select t::text from ${tablename} t`)));
  return JSON.stringify(rows);
}

/** Each run's history as text, with its payloads decoded. */
export async function readHistories(address) {
  const connection = await Connection.connect({ address });
  const client = new Client({ connection });
  const flattenToText = (value) =>
    value instanceof Uint8Array
      ? Buffer.from(value).toString()
      : typeof value === 'object' && value !== null
        ? Object.values(value).map(flattenToText).join(' ')
        : String(value);
  try {
    const histories = [];
    for await (const { workflowId, runId } of client.workflow.list()) {
      const history = await client.workflow.getHandle(workflowId, runId).fetchHistory();
      histories.push({ conversation: workflowId, text: flattenToText(history) });
    }
    return histories;
  } finally {
    await connection.close();
  }
}

/** Reads each conversation's transcript, export and files through the public client. */
export async function readConversationViews(store, ids) {
  const longturn = await connect({ store, encryptionKeys: '', fileStore: '' });
  try {
    const views = new Map();
    for (const id of ids) {
      const chat = longturn.conversation(id);
      const files = {};
      for (const { path, type } of await chat.listFiles())
        if (type === 'file') files[path] = (await chat.readFile(path)).toString();
      views.set(id, { messages: (await chat.show()).messages, exported: await chat.export(), files });
    }
    return views;
  } finally {
    await longturn.close();
  }
}
