import { closeSync, fchmodSync, fstatSync, mkdirSync, openSync, symlinkSync, writeFileSync } from 'node:fs';
import {
  diffManifests,
  isSameNode,
  type Manifest,
  type PathChange,
  type RegularFile,
} from '../../protocol/files/manifest.js';
import { encodePath, getParentPath } from '../../protocol/files/paths.js';
import type { PackStore } from '../../store/files/packs.js';
import type { ConfinedDirectory } from './directory.js';
import { toCachedFile, type DiskState, type StatCache } from './scan.js';

/**
 * Changes the directory from `current` to `target`, and leaves the paths that `target` omits as they are. Returns the
 * new state, and the number of paths that differed.
 */
export async function restoreDirectory(
  directory: ConfinedDirectory,
  packs: PackStore,
  current: DiskState,
  target: Manifest,
): Promise<DiskState & { changeCount: number }> {
  const changes = diffManifests(current.manifest, target).filter(([, node]) => node?.type !== 'omitted');
  const writtenFiles = await applyChanges(directory, packs, target, changes);
  const statCache: StatCache = new Map();
  current.statCache.forEach((file, path) => {
    const node = target.get(path);
    // The cache must hold the nodes of `target`, since only their blocks are known to be stored.
    if (node && isSameNode(file.node, node)) statCache.set(path, file.node === node ? file : toCachedFile(file, node));
  });
  const endTime = directory.readClock();
  for (const [path, file] of writtenFiles) if (file.ctimeMs < endTime) statCache.set(path, file);
  return { manifest: target, statCache, changeCount: changes.length };
}

async function applyChanges(
  directory: ConfinedDirectory,
  packs: PackStore,
  target: Manifest,
  changes: PathChange[],
): Promise<StatCache> {
  const files: [path: string, node: RegularFile][] = [];
  // A parent sorts before its descendants.
  for (const [path, node] of changes.sort(([a], [b]) => compareText(a, b))) {
    if (directory.isYieldDue) await directory.yieldEventLoop();
    const parent = getParentPath(path);
    // It was removed with its parent.
    if (parent !== '' && target.get(parent)?.type !== 'directory') continue;
    if (node?.type === 'directory') {
      if (!directory.getStats(path)?.isDirectory()) {
        await directory.removeEntry(path);
        mkdirSync(directory.resolve(path), 0o700);
      }
      directory.setMode(path, node.mode);
      continue;
    }
    // A file is never overwritten in place, since it may have other hard links.
    await directory.removeEntry(path);
    if (node?.type === 'symlink') symlinkSync(encodePath(node.target), directory.resolve(path));
    else if (node?.type === 'file') files.push([path, node]);
  }
  return writeFiles(directory, packs, files);
}

async function writeFiles(
  directory: ConfinedDirectory,
  packs: PackStore,
  files: [path: string, node: RegularFile][],
): Promise<StatCache> {
  // In the order of their content, so that each pack is read once.
  const getFirstBlock = ({ blocks }: RegularFile) => blocks[0] ?? (['', '', 0, 0] as const);
  files.sort(([, a], [, b]) => {
    const [first, second] = [getFirstBlock(a), getFirstBlock(b)];
    return compareText(first[1], second[1]) || first[2] - second[2];
  });
  const contents = packs.readBlocks(files.flatMap(([, { blocks }]) => blocks));
  const writtenFiles: StatCache = new Map();
  try {
    for (const [path, node] of files) {
      // `wx` fails on an existing path, a symbolic link included.
      const fd = openSync(directory.resolve(path), 'wx', 0o600);
      try {
        for (let index = 0; index < node.blocks.length; index++) {
          writeFileSync(fd, (await contents.next()).value!);
          if (directory.isYieldDue) await directory.yieldEventLoop();
        }
        fchmodSync(fd, node.mode);
        writtenFiles.set(path, toCachedFile(fstatSync(fd), node));
      } finally {
        closeSync(fd);
      }
      if (directory.isYieldDue) await directory.yieldEventLoop();
    }
  } finally {
    await contents.return(undefined);
  }
  return writtenFiles;
}

function compareText(a: string, b: string): number {
  return a < b ? -1 : a > b ? 1 : 0;
}
