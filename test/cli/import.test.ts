import { describe, expect, test } from 'vitest';
import { expectCliError, setUpCliProjects } from './support.js';

const createProject = setUpCliProjects();
const setUpProject = (files) => createProject(files, { LONGTURN_STORE: 'journal.db', LONGTURN_ENCRYPTION_KEYS: '' });

// Longer than a read chunk, with an escape at each offset in one of the two copies.
const TEXT = `é {"[${'\\'.repeat(40_000)}a${'\\'.repeat(40_000)}`;
const messages = [
  { role: 'user', content: 'Hi' },
  { role: 'assistant', content: TEXT },
];
const conversations = ['a', 'b'].map((id) => ({ id, messages }));
const toLines = (values, separator = '\n') => values.map((value) => JSON.stringify(value)).join(separator);

describe('import', () => {
  test.each([
    ['JSON Lines with CRLF and blank lines', `\ufeff${toLines(conversations, '\r\n\r\n')}\r\n`, ['a', 'b']],
    [
      'an indented array in UTF-16',
      Buffer.from(`\ufeff${JSON.stringify(conversations, null, 2)}`, 'utf16le'),
      ['a', 'b'],
    ],
    [
      'numeric ids',
      toLines([
        { id: 7, messages },
        { chat_id: 8, messages },
      ]),
      ['7', '8'],
    ],
    ['a request body', JSON.stringify({ model: 'any', messages }), ['chat']],
    ['an array of messages', JSON.stringify(messages), ['chat']],
    ['one message on each line', toLines(messages), ['chat']],
  ])('reads %s, once', async (_name, content, ids) => {
    const { runJson } = await setUpProject({ 'chat.json': content });
    const importFile = () => runJson('import', 'chat.json', '--agent', 'agent', '--context', '{"tenant":"acme"}');
    expect(await importFile()).toEqual({ imported: ids.length, unchanged: 0, refused: [] });
    expect(await importFile()).toEqual({ imported: 0, unchanged: ids.length, refused: [] });
    for (const id of ids) expect(await runJson('show', id)).toMatchObject({ text: TEXT, context: { tenant: 'acme' } });
  });

  test('reports each refused conversation with its line and index, and imports the others', async () => {
    const records = [
      conversations[0],
      { id: 'bad', messages: [messages[0], { role: 'tool' }] },
      { id: 'a', messages: [messages[0]] },
      { messages },
      conversations[1],
    ];
    const { runInProcess } = await setUpProject({ 'chats.jsonl': `${toLines(records)}\n{"id":"cut` });
    const { code, stdout, stderr } = await runInProcess('import', 'chats.jsonl', 'missing.json', '--agent', 'agent');
    expect([code, stdout]).toEqual([1, 'Imported 2 conversations; 5 errors.\n']);
    expect(stderr.trimEnd().split('\n')).toEqual(
      [
        'line 2 (bad): messages[1].role',
        'line 3 (a): Conversation "a" was imported with other',
        'line 4: The conversation has no `id`',
        'line 6: the object that starts here is not closed',
        'no such file',
      ].map((text) => expect.stringContaining(text)),
    );
  });

  test.each([
    ['', 'has no conversations'],
    ['id,messages', 'line 1: expected a JSON object'],
    [Buffer.from('{"id":"é"}', 'latin1'), 'not UTF-8'],
    [toLines([messages, messages]), 'line 2: this message belongs to another conversation'],
    [toLines(messages.map((message, chatId) => ({ ...message, chatId }))), 'line 2: this message belongs to another'],
  ])('imports nothing from invalid file %#', async (content, problem) => {
    const { runInProcess } = await setUpProject({ 'chat.json': content });
    const { code, stdout } = await runInProcess('import', 'chat.json', '--agent', 'agent', '--json');
    expect([code, JSON.parse(stdout)]).toMatchObject([
      1,
      { imported: 0, refused: [{ error: expect.stringContaining(problem) }] },
    ]);
  });

  test('refuses --id with several files', async () => {
    const { runInProcess } = await setUpProject();
    expectCliError(await runInProcess('import', 'a.json', 'b.json', '--id', 'a'), /--id names one conversation/);
  });
});
