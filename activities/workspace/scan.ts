import { closeSync, fstatSync, readlinkSync, readSync, type Stats } from 'node:fs';
import {
  isSameNode,
  type Block,
  type FileNode,
  type Manifest,
  type PathChange,
} from '../../protocol/files/manifest.js';
import { checkTotals, FileLimitError, type FileOptions } from '../../protocol/files/options.js';
import { decodePath, encodePath, MAX_PATH_BYTES, quotePath } from '../../protocol/files/paths.js';
import { hashBlock } from '../../store/files/packs.js';
import { BLOCK_BYTES, type Upload } from '../../store/files/upload.js';
import { getErrorCode } from '../../protocol/errors.js';
import { joinPath, type ConfinedDirectory } from './directory.js';
import { findRecentChanges, type RecentChanges, type ScanTime } from './find-changes.js';

type Metadata = Pick<Stats, 'ino' | 'size' | 'mode' | 'mtimeMs' | 'ctimeMs'>;

/** A file's metadata at the time when its content was known to be that of `node`. */
export interface CachedFile extends Metadata {
  node: FileNode;
}

/** By path. It saves reading the files that have not changed. */
export type StatCache = Map<string, CachedFile>;

interface Listing {
  stats: Metadata;
  entries: { name: string; path: string }[];
}

export interface DiskState {
  manifest: Manifest;
  /** Its nodes equal those of `manifest`. */
  statCache: StatCache;
  /** By path. It saves listing the directories that have not changed. */
  listings?: ReadonlyMap<string, Listing>;
  /** The start of the scan that verified each entry of `statCache`. */
  scanTime?: ScanTime;
}

export interface ScanResult extends DiskState {
  /** Relative to the state that the scan started from. */
  changes: PathChange[];
}

/** Decides what a scan reads. An entry that it does not read becomes an `omitted` node. */
interface ScanPolicy {
  /** Set to let `findRecentChanges` narrow the scan. It does not search the directories with these names. */
  excludedNames?: readonly string[];
  shouldEnter(path: string, name: string): boolean;
  shouldRead(path: string, size: number): boolean;
  /** Called for each entry, before any file is read. */
  checkEntry?(path: string, entryCount: number, totalBytes: number): void;
  /** Returns undefined to omit the file, because of a credential in `content`. */
  addBlock(content: Buffer, previousContent: Buffer | undefined): Promise<Block | undefined> | Block;
}

/** For fewer files, starting a process costs more than it saves. */
const MIN_FILES_FOR_FIND = 2000;
/** The errors for an entry that a background job removed or replaced during the scan. */
const CONCURRENT_CHANGE_CODES = ['ENOENT', 'ENOTDIR', 'ELOOP', 'EINVAL', 'ENXIO'];

export function toCachedFile(stats: Metadata, node: FileNode): CachedFile {
  const { ino, size, mode, mtimeMs, ctimeMs } = stats;
  return { ino, size, mode, mtimeMs, ctimeMs, node };
}

/** Reads the directory in order to commit it, and adds its new content to `upload`. Throws `FileLimitError`. */
export function scanForCommit(
  directory: ConfinedDirectory,
  base: DiskState,
  { upload, options, secrets }: { upload: Upload; options: Required<FileOptions>; secrets: readonly Buffer[] },
): Promise<ScanResult> {
  const excludedNames = new Set(options.exclude);
  const overlapBytes = Math.max(1, ...secrets.map(({ length }) => length));
  const hasSecret = (bytes: Buffer) => secrets.some((secret) => bytes.includes(secret));
  return scanDirectory(directory, base, {
    excludedNames: options.exclude,
    // A directory that is already stored, as after `writeFile`, stays so.
    shouldEnter: (path, name) => !excludedNames.has(name) || base.manifest.get(path)?.type === 'directory',
    shouldRead: (_path, size) => size <= options.maxFileBytes,
    checkEntry(path, entryCount, totalBytes) {
      checkTotals(entryCount, totalBytes, options);
      // A UTF-16 code unit takes at most three bytes.
      if (path.length * 3 > MAX_PATH_BYTES && encodePath(path).length > MAX_PATH_BYTES)
        throw new FileLimitError(`The path ${quotePath(path)}`, MAX_PATH_BYTES, 'bytes');
    },
    async addBlock(content, previous) {
      const boundary = previous && Buffer.concat([previous.subarray(-overlapBytes), content.subarray(0, overlapBytes)]);
      return hasSecret(content) || (boundary && hasSecret(boundary)) ? undefined : upload.addBlock(content);
    },
  });
}

/** Reads only what is needed to compare the directory with `target`. The blocks that it finds have only a hash. */
export function scanForComparison(directory: ConfinedDirectory, base: DiskState, target: Manifest) {
  return scanDirectory(directory, base, {
    shouldEnter: (path) => target.get(path)?.type === 'directory',
    shouldRead(path, size) {
      const node = target.get(path);
      return node?.type === 'file' && node.size === size;
    },
    addBlock: (content) => [hashBlock(content), '', 0, 0],
  });
}

async function scanDirectory(directory: ConfinedDirectory, base: DiskState, policy: ScanPolicy): Promise<ScanResult> {
  const startTime = directory.readClock();
  const scanTime = { fileSystemMs: startTime, monotonicMs: performance.now() };
  const recentChanges =
    policy.excludedNames && base.scanTime && base.statCache.size >= MIN_FILES_FOR_FIND
      ? await findRecentChanges(directory.root, policy.excludedNames, base.scanTime, scanTime)
      : undefined;
  const { nodes, unchangedPaths, unreadPaths, listings } = await walkDirectory(directory, base, policy, {
    startTime,
    recentChanges,
  });
  const statCache = new Map(base.statCache);
  for (const path of nodes.keys()) statCache.delete(path);
  for (const path of unreadPaths) {
    statCache.delete(path);
    const file = await readFile(directory, path, policy).catch(ignoreConcurrentChange);
    if (!file) continue;
    nodes.set(path, file.node);
    // A later write within the same tick of the clock would leave the timestamps as they are.
    if (file.ctimeMs < startTime) statCache.set(path, file);
  }

  const changes: PathChange[] = [...nodes].filter(([path, node]) => !isSameNode(base.manifest.get(path), node));
  const manifest = new Map(base.manifest);
  for (const [path, node] of nodes) manifest.set(path, node);
  if (manifest.size > unchangedPaths.length + nodes.size) {
    const unchanged = new Set(unchangedPaths);
    for (const path of manifest.keys()) {
      if (unchanged.has(path) || nodes.has(path)) continue;
      changes.push([path, null]);
      manifest.delete(path);
      statCache.delete(path);
    }
  }
  return { manifest, statCache, listings, scanTime, changes };
}

/** Reads no file. An entry that is cached in `base` costs at most one `lstat`. */
async function walkDirectory(
  directory: ConfinedDirectory,
  base: DiskState,
  policy: ScanPolicy,
  { startTime, recentChanges }: { startTime: number; recentChanges?: RecentChanges },
) {
  const nodes = new Map<string, FileNode>();
  const unchangedPaths: string[] = [];
  const unreadPaths: string[] = [];
  const listings = new Map<string, Listing>();
  const pendingDirectories: [path: string, stats?: Stats][] = [['']];
  let totalBytes = 0;

  function addEntry(path: string, name: string, stats: Stats | undefined): void {
    if (!stats) return;
    if (stats.isFile()) {
      if (!policy.shouldRead(path, stats.size)) return void nodes.set(path, { type: 'omitted', reason: 'size' });
      totalBytes += stats.size;
      (isUnchanged(base.statCache.get(path), stats) ? unchangedPaths : unreadPaths).push(path);
    } else if (stats.isDirectory()) {
      if (!policy.shouldEnter(path, name)) return void nodes.set(path, { type: 'omitted', reason: 'excluded' });
      nodes.set(path, { type: 'directory', mode: stats.mode & 0o7777 });
      pendingDirectories.push([path, stats]);
    } else if (stats.isSymbolicLink()) {
      nodes.set(path, { type: 'symlink', target: decodePath(readlinkSync(directory.resolve(path), 'buffer')) });
    } else nodes.set(path, { type: 'omitted', reason: 'special' });
  }

  function listEntries(parent: string, stats: Stats | undefined): Listing['entries'] {
    const cached = base.listings?.get(parent);
    const entries =
      cached && stats && isUnchanged(cached.stats, stats)
        ? cached.entries
        : listNamesIfPresent(directory, parent).map((name) => ({ name, path: joinPath(parent, name) }));
    if (stats && stats.ctimeMs < startTime) listings.set(parent, { stats, entries });
    return entries;
  }

  for (let next; (next = pendingDirectories.pop());) {
    const [parent, stats] = next;
    // Moving a directory does not change the `ctime` of its files, so it must be the one that was scanned last.
    const isSameDirectory = !stats || stats.ino === base.listings?.get(parent)?.stats.ino;
    const changedPaths =
      isSameDirectory && recentChanges?.searchedDirectories.has(parent) && recentChanges.changedPaths;
    for (const { name, path } of listEntries(parent, stats)) {
      const unchangedFile = changedPaths && !changedPaths.has(path) && base.statCache.get(path);
      if (directory.isYieldDue) await directory.yieldEventLoop();
      try {
        if (unchangedFile && policy.shouldRead(path, unchangedFile.size)) {
          totalBytes += unchangedFile.size;
          unchangedPaths.push(path);
        } else addEntry(path, name, directory.getChildStats(parent, name));
      } catch (error) {
        ignoreConcurrentChange(error);
      }
      policy.checkEntry?.(path, nodes.size + unchangedPaths.length + unreadPaths.length, totalBytes);
    }
  }
  return { nodes, unchangedPaths, unreadPaths, listings };
}

async function readFile(directory: ConfinedDirectory, path: string, policy: ScanPolicy): Promise<CachedFile> {
  const fd = directory.openEntry(path);
  try {
    const stats = fstatSync(fd);
    if (!stats.isFile()) return toCachedFile(stats, { type: 'omitted', reason: 'special' });
    if (!policy.shouldRead(path, stats.size)) return toCachedFile(stats, { type: 'omitted', reason: 'size' });
    const blocks: Block[] = [];
    let size = 0;
    // It stops at the size that it found first, since a background job may append without end.
    for (let previous: Buffer | undefined; size < stats.size;) {
      if (directory.isYieldDue) await directory.yieldEventLoop();
      const buffer = Buffer.allocUnsafe(Math.min(BLOCK_BYTES, stats.size - size));
      const content = buffer.subarray(0, readSync(fd, buffer, 0, buffer.length, size));
      if (content.length === 0) break;
      const block = await policy.addBlock(content, previous);
      if (!block) return toCachedFile(stats, { type: 'omitted', reason: 'credential' });
      blocks.push(block);
      size += content.length;
      previous = content;
    }
    // No setuid or setgid bit: a worker that runs as root would restore the file as its owner.
    return toCachedFile(stats, { type: 'file', mode: stats.mode & 0o777, size, blocks });
  } finally {
    closeSync(fd);
  }
}

/** A process can set a file's `mtime` but not its `ctime`. */
function isUnchanged(cached: Metadata | undefined, stats: Stats): boolean {
  return (
    cached?.ctimeMs === stats.ctimeMs &&
    cached.mtimeMs === stats.mtimeMs &&
    cached.ino === stats.ino &&
    cached.size === stats.size &&
    cached.mode === stats.mode
  );
}

function listNamesIfPresent(directory: ConfinedDirectory, path: string): string[] {
  try {
    return directory.listNames(path);
  } catch (error) {
    // Without /proc the root cannot be listed, which must not count as the deletion of every file.
    if (path === '') throw error;
    return ignoreConcurrentChange(error) ?? [];
  }
}

function ignoreConcurrentChange(error: unknown): undefined {
  if (!CONCURRENT_CHANGE_CODES.includes(getErrorCode(error))) throw error;
}
