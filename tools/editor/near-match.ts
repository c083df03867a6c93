import { basename, dirname, join, parse, relative, resolve } from 'node:path';
import { distance } from 'fastest-levenshtein';
import { isWithin } from '../shared/workspace.js';
import { ConfinedPath } from './confined-path.js';

/** These bound the search in a large workspace. */
const MAX_ENTRY_COUNT = 20_000;
const MAX_DIRECTORY_COUNT = 1000;
const MAX_NAME_DISTANCE = 3;
const SKIPPED_DIRECTORIES = ['.git', 'node_modules'];

/** Returns the entry of the workspace `root` that `inputPath` most likely means, if any has a similar name. */
export async function findNearMatch(root: string, inputPath: string): Promise<string | undefined> {
  const target = resolve(root, inputPath);
  const expectedName = normalizeName(basename(target));
  const expectedPath = normalizeName(isWithin(root, target) ? relative(root, target) : target);
  let best: { path: string; score: number } | undefined;
  for await (const path of walkEntries(root, target)) {
    const nameDistance = getNameDistance(expectedName, normalizeName(basename(path)));
    if (nameDistance === undefined || path === target) continue;
    const score = 2 * nameDistance + distance(expectedPath, normalizeName(relative(root, path)));
    if (score < (best?.score ?? Infinity)) best = { path, score };
  }
  return best?.path;
}

/** Ignores the differences that are hard to see: case, Unicode composition, and the kind of space. */
function normalizeName(name: string): string {
  return name.normalize('NFKC').toLowerCase();
}

/** Undefined unless the names differ only by a few edits or by their extension. */
function getNameDistance(expected: string, actual: string): number | undefined {
  const stem = parse(expected).name;
  const maxDistance = Math.min(MAX_NAME_DISTANCE, Math.ceil((stem.length - 1) / 3));
  const editCount = distance(expected, actual);
  const isTransposition = editCount === 2 && [...expected].sort().join() === [...actual].sort().join();
  if (editCount <= maxDistance || isTransposition) return editCount;
  return stem === parse(actual).name ? Math.min(editCount, MAX_NAME_DISTANCE) : undefined;
}

/** Yields paths breadth first from the ancestors of `target`, nearest first. It follows no link out of `root`. */
async function* walkEntries(root: string, target: string): AsyncGenerator<string> {
  const directories = new Set<string>();
  for (let path = dirname(target); isWithin(root, path) && path !== root; path = dirname(path)) directories.add(path);
  directories.add(root);
  let entryCount = 0;
  for (const directory of directories) {
    const entries = await ConfinedPath.resolve(root, directory)
      .then((path) => path.readEntries())
      .catch(() => []);
    for (const entry of entries) {
      const path = join(directory, entry.name);
      yield path;
      const isSearched = entry.isDirectory() && !SKIPPED_DIRECTORIES.includes(entry.name);
      if (isSearched && directories.size < MAX_DIRECTORY_COUNT) directories.add(path);
    }
    if ((entryCount += entries.length) > MAX_ENTRY_COUNT) return;
  }
}
