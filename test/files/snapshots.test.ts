import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { mergeChanges } from '../../protocol/files/manifest.js';
import { createFileStore } from '../../store/files/index.js';
import { Upload } from '../../store/files/upload.js';
import { openJournal } from '../../store/journal.js';

const createLink = (target) => ({ type: 'symlink', target });

test('merged changes create their parents, and remove the descendants of a replaced directory', () => {
  const manifest = mergeChanges(new Map(), [
    ['a/b/c', createLink('1')],
    ['d', createLink('2')],
  ]);
  const merged = mergeChanges(manifest, [
    ['a', createLink('3')],
    ['d/e', createLink('4')],
  ]);
  expect([...merged].map(([path, { type }]) => `${path} ${type}`).sort()).toEqual([
    'a symlink',
    'd directory',
    'd/e symlink',
  ]);
});

test('each snapshot of a long history loads, from a chain of bounded length', async () => {
  const directory = mkdtempSync(join(tmpdir(), 'longturn-snapshots-'));
  const journal = await openJournal({ store: join(directory, 'journal.db'), encryptionKeys: '' });
  onTestFinished(() => journal.close().then(() => rmSync(directory, { recursive: true })));
  const { snapshots, packs } = createFileStore(journal, { fileStore: '' });
  const ids = await journal.transaction(async (tx) => {
    const change = await tx.createConversation({ id: 'a', agent: 'a', taskQueue: 'a', context: {}, options: {} });
    for (let version = 0; version < 12; version++) {
      const changes = Array.from({ length: 200 }, (_, index) => [`${index}`, createLink(`${version}`)]);
      await snapshots.commitChanges(tx, change, new Upload(packs, 'a', new Map()), changes);
    }
    return change.entries.map(({ id }) => id);
  });
  const reader = createFileStore(journal, { fileStore: '' }).snapshots;
  for (const version of [11, 0, 1, 4, 5, 7, 6]) {
    const manifest = await reader.loadManifest(journal, 'a', ids[version]);
    expect([...manifest.values()]).toEqual(Array(200).fill(createLink(`${version}`)));
  }
  const chainStarts = journal.db.selectFrom('longturn_file_snapshots').select('id').where('parent', 'is', null);
  expect(await chainStarts.execute()).toHaveLength(3);
});
