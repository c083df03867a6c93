import { parse } from 'node:path';
import { LongturnError } from '../../protocol/errors.js';
import { MAX_HISTORY_CHARS } from './history.js';
import { readJsonRecords, type JsonRecord } from './json-records.js';

/** A conversation in a file. Its fields are not validated yet. */
export interface FileConversation {
  line: number;
  /** The length of its JSON, if it is one record. */
  charCount: number;
  id?: unknown;
  agent?: unknown;
  context?: unknown;
  messages?: unknown;
}

const CONVERSATION_ID_FIELDS = ['chatId', 'chat_id', 'conversationId', 'conversation_id', 'threadId', 'thread_id'];

/**
 * Streams the conversations of a file that holds conversations, or the messages of one. `id` names the conversation of a
 * file that has only one. Default: its own `id`, or else the file's name.
 */
export async function* readConversations(path: string, id?: string): AsyncGenerator<FileConversation> {
  const records = readJsonRecords(path);
  try {
    const { value: first } = await records.next();
    if (!first) throw new LongturnError('invalid_input', `${path} has no conversations.`);
    const fileName = path === '-' ? undefined : parse(path).name;
    if ('role' in first.value)
      return yield {
        line: first.line,
        charCount: 0,
        id: id ?? getOwnerId(first) ?? fileName,
        messages: await collectMessages(path, first, records),
      };
    const conversation = toConversation(first);
    // Read ahead only if the id depends on it, so that a syntax error does not hold back the record before it.
    if (id === undefined && conversation.id !== undefined) yield conversation;
    else {
      const { value: second } = await records.next();
      if (!second) return yield { ...conversation, id: id ?? fileName };
      if (id !== undefined)
        throw new LongturnError('invalid_input', `--id names one conversation, and ${path} has several.`);
      yield* [conversation, toConversation(second)];
    }
    for await (const record of records) yield toConversation(record);
  } finally {
    await records.return(undefined);
  }
}

function toConversation(record: JsonRecord): FileConversation {
  const { id, agent, context, messages } = record.value;
  return {
    line: record.line,
    charCount: record.charCount,
    id: toId(id) ?? getOwnerId(record),
    agent: agent ?? undefined,
    context: context ?? undefined,
    messages,
  };
}

/** A database's key may be a number. */
const toId = (id: unknown) => (typeof id === 'number' ? String(id) : (id ?? undefined));

function getOwnerId({ value }: JsonRecord): unknown {
  return toId(CONVERSATION_ID_FIELDS.map((name) => value[name]).find((id) => id !== undefined));
}

async function collectMessages(path: string, first: JsonRecord, records: AsyncIterable<JsonRecord>) {
  const messages = [first.value];
  let charCount = 0;
  for await (const record of records) {
    const createError = (problem: string) =>
      new LongturnError('invalid_input', `${path}, line ${record.line}: ${problem}.`);
    if (record.arrayCount !== first.arrayCount || getOwnerId(record) !== getOwnerId(first))
      throw createError('this message belongs to another conversation. Write each as { "id": …, "messages": […] }');
    if ((charCount += record.charCount) > MAX_HISTORY_CHARS)
      throw createError(`a history can have at most ${MAX_HISTORY_CHARS / 1e6} MB of JSON`);
    messages.push(record.value);
  }
  return messages;
}
