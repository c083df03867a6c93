import { execFileSync } from 'node:child_process';
import {
  chmodSync,
  chownSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { ConfinedDirectory } from '../../activities/workspace/directory.js';
import { scanForCommit } from '../../activities/workspace/scan.js';
import { DEFAULT_FILE_OPTIONS } from '../../protocol/files/options.js';
import { decodePath, encodePath } from '../../protocol/files/paths.js';

const EMPTY_DISK = { manifest: new Map(), statCache: new Map() };

function createDirectory() {
  const path = mkdtempSync(join(tmpdir(), 'longturn-directory-'));
  onTestFinished(() => rmSync(path, { recursive: true, force: true }));
  return path;
}

/** Each block's hash is its text. `prepare` can change the directory object, and `onBlock` the disk. */
function scanDirectory(path, base = EMPTY_DISK, { prepare, onBlock } = {}) {
  const upload = { addBlock: async (content) => (onBlock?.(), [content.toString(), '', 0, 0]) };
  return ConfinedDirectory.use(path, (directory) => {
    prepare?.(directory);
    return scanForCommit(directory, base, { upload, options: DEFAULT_FILE_OPTIONS, secrets: [] });
  });
}

test('any bytes survive decoding as a path, and UTF-8 decodes as itself', () => {
  const bytes = fc.array(fc.constantFrom(0x41, 0x80, 0x9f, 0xa0, 0xbf, 0xc0, 0xc3, 0xe0, 0xed, 0xef, 0xf0, 0xf4, 0xff));
  fc.assert(
    fc.property(bytes, fc.string({ unit: 'binary' }), (values, text) => {
      expect([...encodePath(JSON.parse(JSON.stringify(decodePath(Buffer.from(values)))))]).toEqual(values);
      expect(decodePath(Buffer.from(text))).toBe(text);
    }),
    { numRuns: 1000 },
  );
});

test('a file is read again unless its timestamp is older than the scan that read it', async () => {
  const path = createDirectory();
  writeFileSync(join(path, 'a'), 'one');
  const { ctimeMs } = statSync(join(path, 'a'));
  const countRereads = async (clock) => {
    const first = await scanDirectory(path, EMPTY_DISK, {
      prepare: (directory) => (directory.readClock = () => clock),
    });
    let readCount = 0;
    await scanDirectory(path, first, { onBlock: () => readCount++ });
    return readCount;
  };
  expect([await countRereads(ctimeMs), await countRereads(ctimeMs + 1)]).toEqual([1, 0]);
});

test('a scan of a large workspace finds what a scan without a cache finds', async () => {
  const path = createDirectory();
  const runScript = (script) => execFileSync('bash', ['-ec', script], { cwd: path });
  runScript(`mkdir -p many a/sub b/sub; touch many/{1..2000}; echo 1 >a/sub/f; echo 2 >b/sub/f
    for name in edit mode gone moved venv $'\\xff'; do echo one >$name; done; sleep 0.2`);
  const first = await scanDirectory(path);
  runScript(`touch -r edit time; echo two >edit; touch -r time edit; chmod 700 mode; rm gone venv; mkdir venv
    mv moved many/1; echo two >$'\\xff'; mv a c; mv b a; mv c b`);
  let statCount = 0;
  function countStats(directory) {
    const getChildStats = directory.getChildStats.bind(directory);
    directory.getChildStats = (...args) => (statCount++, getChildStats(...args));
  }
  const second = await scanDirectory(path, first, { prepare: countStats });
  expect(second.manifest).toEqual((await scanDirectory(path)).manifest);
  expect(second.changes).toHaveLength(10);
  if (process.platform === 'linux') expect(statCount).toBeLessThan(100);
});

test.runIf(process.platform === 'linux')('entries that are replaced during a scan are not followed', async () => {
  const [path, outside] = [createDirectory(), createDirectory()];
  writeFileSync(join(outside, 'file'), 'outside');
  mkdirSync(join(path, 'directory'));
  for (const name of ['a', 'link', 'pipe', 'directory/file']) writeFileSync(join(path, name), 'inside');
  let isReplaced = false;
  function replaceEntries() {
    if (isReplaced) return;
    isReplaced = true;
    for (const name of ['link', 'pipe', 'directory']) renameSync(join(path, name), join(path, `old-${name}`));
    symlinkSync(join(outside, 'file'), join(path, 'link'));
    symlinkSync(outside, join(path, 'directory'));
    execFileSync('mkfifo', [join(path, 'pipe')]);
  }
  const { manifest } = await scanDirectory(path, EMPTY_DISK, { onBlock: replaceEntries });
  expect(JSON.stringify([...manifest])).not.toContain('outside');
  expect(manifest.get('pipe')).toEqual({ type: 'omitted', reason: 'special' });

  await ConfinedDirectory.use(path, (directory) => directory.removeEntry('directory'));
  expect(readFileSync(join(outside, 'file'), 'utf8')).toBe('outside');
});

test('a tree that is deeper than the path limit is refused, and can be removed', async () => {
  const path = createDirectory();
  const name = 'n'.repeat(40);
  execFileSync(
    'bash',
    ['-c', `for level in {1..3}; do mkdir -p ${`${name}/`.repeat(40)}; cd ${`${name}/`.repeat(40)}; done`],
    { cwd: path },
  );
  await expect(scanDirectory(path)).rejects.toThrow('over the limit of 4,096 bytes');
  await ConfinedDirectory.use(path, (directory) => directory.removeEntry(name));
  expect(readdirSync(path)).toEqual([]);
});

test('entries without permissions are read, and keep their modes', async () => {
  const path = createDirectory();
  // Root ignores permissions.
  if (process.geteuid() === 0) {
    chownSync(path, 65_534, 0);
    process.seteuid(65_534);
    onTestFinished(() => process.seteuid(0));
  }
  mkdirSync(join(path, 'locked'));
  writeFileSync(join(path, 'locked/file'), 'text', { mode: 0 });
  chmodSync(join(path, 'locked'), 0);
  const expected = [
    ['locked', { type: 'directory', mode: 0 }],
    ['locked/file', { type: 'file', mode: 0, size: 4, blocks: [['text', '', 0, 0]] }],
  ];
  for (let count = 0; count < 2; count++) expect([...(await scanDirectory(path)).manifest]).toEqual(expected);
  await ConfinedDirectory.use(path, (directory) => directory.removeEntry('locked'));
  expect(readdirSync(path)).toEqual([]);
});
