import { execFileSync } from 'node:child_process';
import {
  chmodSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  statSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { textEditor } from 'longturn/tools';
import { expect, test } from 'vitest';
import { ConfinedPath } from '../../tools/editor/confined-path.js';
import { createConversation, createTempDirectory } from './support.js';

function createEditor(content, options) {
  const workspace = createTempDirectory();
  const file = join(workspace, 'file');
  if (content !== undefined) writeFileSync(file, content);
  const chat = createConversation();
  const runCommand = (command, input) =>
    chat.runTool(textEditor({ workspace, ...options }), { command, path: 'file', ...input });
  return { workspace, file, runCommand, readContent: () => readFileSync(file, 'utf8') };
}

test.each([
  ['src/confg.ts', 'src/config.ts'],
  ['src/config.js', 'src/config.ts'],
  ['scr/config.ts', 'src/config.ts'],
  ['readme.md', 'README.md'],
  ['helpers.py', 'src/deep/helpers.py'],
  ['test/confg.ts', 'test/config.ts'],
  ['shot at 9 AM.png', 'shot at 9\u202fAM.png'],
  ['caf\u00e9.txt', 'cafe\u0301.txt'],
  ['unrelated.txt', undefined],
  ['secret.txt', undefined],
])('for the missing path %j, suggests %j', async (path, expectedMatch) => {
  const { workspace, runCommand } = createEditor();
  const outsideDirectory = createTempDirectory();
  writeFileSync(join(outsideDirectory, 'secret.txt'), '');
  symlinkSync(outsideDirectory, join(workspace, 'link'));
  for (const directory of ['src/deep', 'test']) mkdirSync(join(workspace, directory), { recursive: true });
  const names = ['src/config.ts', 'test/config.ts', 'src/deep/helpers.py', 'README.md'];
  for (const name of [...names, 'shot at 9\u202fAM.png', 'cafe\u0301.txt']) writeFileSync(join(workspace, name), '');
  const suggestion = expectedMatch ? ` Did you mean ${join(workspace, expectedMatch)}?` : '';
  await expect(runCommand('view', { path })).rejects.toMatchObject({ message: `${path} does not exist.${suggestion}` });
});

test('creates, views, replaces and inserts', async () => {
  const { runCommand, workspace } = createEditor();
  const path = join(workspace, 'src/deep/a.txt');
  await runCommand('create', { path, file_text: 'one\ntwo\nthree\n' });
  expect(await runCommand('str_replace', { path, old_str: 'two', new_str: "$& $' $1" })).toContain("     2\t$& $' $1");
  await runCommand('insert', { path, insert_line: 0, insert_text: 'zero' });
  await runCommand('str_replace', { path, old_str: 'three\n' });
  expect(readFileSync(path, 'utf8')).toBe("zero\none\n$& $' $1\n");
  expect(await runCommand('view', { path, view_range: [2, -1] })).toBe("     2\tone\n     3\t$& $' $1");
  mkdirSync(join(workspace, '.git'));
  expect((await runCommand('view', { path: '.' })).split('\n').slice(1)).toEqual(['src/', 'src/deep/']);
});

test.each([
  ['str_replace', { old_str: 'absent', new_str: '' }, 'does not appear'],
  ['str_replace', { old_str: 'aa', new_str: '' }, 'more than once'],
  ['str_replace', { old_str: '', new_str: 'x' }, 'old_str'],
  ['insert', { insert_line: 3, insert_text: 'x' }, 'from 0 to 2'],
  ['insert', { insert_line: 1 }, 'insert_text'],
  ['view', { view_range: [3, 4] }, 'lines 1 to 2'],
  ['view', { path: 'absent/file' }, 'absent/file does not exist'],
  ['create', { path: 'file/inner', file_text: '' }, 'not a directory'],
  ['create', { path: '.', file_text: '' }, 'not a regular file'],
  ['undo_edit', {}, 'command'],
])('rejects %s %j', async (command, input, message) => {
  const { runCommand, readContent } = createEditor('aaa\nb');
  await expect(runCommand(command, input)).rejects.toThrow(message);
  expect(readContent()).toBe('aaa\nb');
});

const encodeUtf16 = (text) => Buffer.from(`\uFEFF${text}`, 'utf16le');

test.each([
  ['CRLF', (text) => Buffer.from(text.replaceAll('\n', '\r\n'))],
  ['a BOM', (text) => Buffer.from(`\uFEFF${text}`)],
  ['UTF-16LE and CRLF', (text) => encodeUtf16(text.replaceAll('\n', '\r\n'))],
  ['UTF-16BE', (text) => encodeUtf16(text).swap16()],
  ['Latin-1', (text) => Buffer.from(text, 'latin1')],
])('preserves %s', async (_, encode) => {
  const { runCommand, file } = createEditor(encode('café\nold\nlast'));
  expect(await runCommand('view')).toContain('     1\tcafé\n     2\told\n');
  await runCommand('str_replace', { old_str: 'café\nold', new_str: 'café\nnew\nnewer' });
  await runCommand('insert', { insert_line: 0, insert_text: 'top\n' });
  await runCommand('insert', { insert_line: 5, insert_text: 'end\n' });
  expect(readFileSync(file)).toEqual(encode('top\ncafé\nnew\nnewer\nlast\nend'));
  await runCommand('create', { file_text: 'é\nb\n' });
  expect(readFileSync(file)).toEqual(encode('é\nb\n'));
});

test('preserves mixed line endings, an unknown encoding and the file mode', async () => {
  const createBytes = (middle) => Buffer.from(`\x93\xfa\x96\x7b\r\n${middle}\nb\r\n`, 'latin1');
  const { runCommand, file } = createEditor(createBytes('a'));
  chmodSync(file, 0o751);
  await expect(runCommand('str_replace', { old_str: 'a', new_str: '語' })).rejects.toThrow('not UTF-8');
  await runCommand('str_replace', { old_str: 'a', new_str: 'changed' });
  expect(readFileSync(file)).toEqual(createBytes('changed'));
  expect(statSync(file).mode & 0o777).toBe(0o751);
});

test('decodes and preserves the Windows-1252 characters that Latin-1 lacks', async () => {
  const { runCommand, file } = createEditor(Buffer.from('\x935 \x80\x94 \x81', 'latin1'));
  expect(await runCommand('view')).toContain('“5 €”');
  await runCommand('str_replace', { old_str: '5 €', new_str: '€6' });
  expect(readFileSync(file, 'latin1')).toBe('\x93\x806\x94 \x81');
});

test('returns images, truncates long views, and rejects binary, special and large files', async () => {
  const { runCommand, workspace, file } = createEditor('x'.repeat(100), { maxCharacters: 20 });
  expect(await runCommand('view')).toMatch(/^ {5}1\tx{13}\n\[Cut at 20/);
  writeFileSync(join(workspace, 'a.PNG'), 'png');
  expect(await runCommand('view', { path: 'a.PNG' })).toMatchObject([
    { source: { media_type: 'image/png', data: 'cG5n' } },
  ]);
  execFileSync('mkfifo', [join(workspace, 'pipe')]);
  await expect(runCommand('view', { path: 'pipe' })).rejects.toThrow('not a regular file');
  truncateSync(file, 200);
  await expect(runCommand('str_replace', { old_str: 'x', new_str: 'y' })).rejects.toThrow('not a text file');
  truncateSync(file, 17 * 1024 * 1024);
  await expect(runCommand('view')).rejects.toThrow('16 MiB');
});

test('rejects paths and symbolic links that resolve outside the workspace', async () => {
  const { runCommand, workspace, readContent } = createEditor('inside');
  const outside = `${workspace}-sibling`;
  mkdirSync(outside);
  writeFileSync(join(outside, 'kept'), 'outside');
  const links = { dir: outside, link: `${outside}/kept`, dangling: `${outside}/new`, chain: 'dangling' };
  for (const [name, target] of Object.entries({ ...links, loop: 'loop', alias: 'file' })) {
    symlinkSync(target, join(workspace, name));
  }
  for (const path of ['..', `${outside}/kept`, 'dir/kept', 'dir/a/b', 'dangling/a', ...Object.keys(links)]) {
    await expect(runCommand('view', { path })).rejects.toThrow('outside the workspace');
    await expect(runCommand('create', { path, file_text: 'x' })).rejects.toThrow('outside the workspace');
  }
  await expect(runCommand('view', { path: 'loop' })).rejects.toThrow('too many symbolic links');
  expect(await runCommand('view', { path: '.' })).not.toContain('kept');
  expect(readdirSync(outside)).toEqual(['kept']);

  await runCommand('str_replace', { path: 'alias', old_str: 'inside', new_str: 'edited' });
  expect([readContent(), lstatSync(join(workspace, 'alias')).isSymbolicLink()]).toEqual(['edited', true]);
});

test('does not follow a symbolic link that is created after the path is resolved', async () => {
  const [workspace, outside] = [createTempDirectory(), createTempDirectory()];
  mkdirSync(join(workspace, 'sub'));
  const file = await ConfinedPath.resolve(workspace, 'sub/file');
  renameSync(join(workspace, 'sub'), join(workspace, 'moved'));
  symlinkSync(outside, join(workspace, 'sub'));
  await expect(file.write(Buffer.from('x'))).rejects.toThrow(/ENOTDIR|ELOOP/);
  expect(readdirSync(outside)).toEqual([]);
});

test('an older version has its own name, new_str for insert, and undo_edit', async () => {
  const type = 'text_editor_20250124';
  expect(textEditor().definition).toEqual({ type: 'text_editor_20250728', name: 'str_replace_based_edit_tool' });
  expect(textEditor({ type }).definition).toEqual({ type, name: 'str_replace_editor' });
  const { runCommand, readContent, workspace } = createEditor(undefined, { type });
  await runCommand('create', { file_text: 'a\n' });
  await runCommand('insert', { insert_line: 1, new_str: 'b' });
  expect(readContent()).toBe('a\nb\n');
  await runCommand('undo_edit');
  expect(readContent()).toBe('a\n');
  await runCommand('undo_edit');
  expect(readdirSync(workspace)).toEqual([]);
  await expect(runCommand('undo_edit')).rejects.toThrow('no edit');
});
