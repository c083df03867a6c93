import { getParentPath } from './paths.js';

/** A part of a file: the SHA-256 of its content, and the byte range of a pack that stores it. */
export type Block = readonly [hash: string, pack: string, offset: number, length: number];

/** Why a path is not stored: a directory in `exclude`, a FIFO, socket or device, a file's size, or its content. */
export type OmissionReason = 'excluded' | 'special' | 'size' | 'credential';

/** The field names are stored. */
export type FileNode =
  | { type: 'file'; mode: number; size: number; blocks: readonly Block[] }
  | { type: 'directory'; mode: number }
  | { type: 'symlink'; target: string }
  | { type: 'omitted'; reason: OmissionReason };

export type RegularFile = Extract<FileNode, { type: 'file' }>;

/** A workspace's entries by relative path. The parent of each entry is a `directory` entry. */
export type Manifest = ReadonlyMap<string, FileNode>;

/** A null `node` deletes the path. */
export type PathChange = readonly [path: string, node: FileNode | null];

export const EMPTY_MANIFEST: Manifest = new Map();
export const DEFAULT_FILE_MODE = 0o644;
const DEFAULT_DIRECTORY: FileNode = { type: 'directory', mode: 0o755 };

/** Compares type, mode and content, but not where the content is stored. */
export function isSameNode(a: FileNode | undefined, b: FileNode | undefined): boolean {
  if (a === b) return true;
  switch (a?.type) {
    case 'file':
      return (
        b?.type === 'file' &&
        a.mode === b.mode &&
        a.size === b.size &&
        a.blocks.every(([hash], index) => hash === b.blocks[index]?.[0])
      );
    case 'directory':
      return b?.type === 'directory' && a.mode === b.mode;
    case 'symlink':
      return b?.type === 'symlink' && a.target === b.target;
    default:
      return b?.type === 'omitted' && a?.reason === b.reason;
  }
}

export function diffManifests(before: Manifest, after: Manifest): PathChange[] {
  if (before === after) return [];
  const changes: PathChange[] = [];
  let addedCount = 0;
  after.forEach((node, path) => {
    const previous = before.get(path);
    if (!previous) addedCount++;
    if (!isSameNode(previous, node)) changes.push([path, node]);
  });
  if (before.size + addedCount === after.size) return changes;
  for (const path of before.keys()) if (!after.has(path)) changes.push([path, null]);
  return changes;
}

/**
 * Returns `manifest` with `changes`, which may have been computed against another manifest. They win each conflict:
 * missing parent directories are created, and a directory that is deleted or replaced loses its descendants.
 */
export function mergeChanges(manifest: Manifest, changes: readonly PathChange[]): Manifest {
  const merged = new Map(manifest);
  const isDirectory = (path: string) => path === '' || merged.get(path)?.type === 'directory';
  let hasRemovedDirectory = false;
  for (const [path, node] of changes) {
    hasRemovedDirectory ||= isDirectory(path) && node?.type !== 'directory';
    if (!node) merged.delete(path);
    else merged.set(path, node);
    for (let parent = getParentPath(path); node && !isDirectory(parent); parent = getParentPath(parent))
      merged.set(parent, DEFAULT_DIRECTORY);
  }
  // A parent sorts before its descendants.
  for (const path of hasRemovedDirectory ? [...merged.keys()].sort() : [])
    if (!isDirectory(getParentPath(path))) merged.delete(path);
  return merged;
}

/** Returns the path that keeps a file from being written at `path`: itself if it is a directory, or an ancestor that is none. */
export function findConflictingPath(manifest: Manifest, path: string): string | undefined {
  if (manifest.get(path)?.type === 'directory') return path;
  for (let parent = getParentPath(path); parent !== ''; parent = getParentPath(parent)) {
    const type = manifest.get(parent)?.type;
    if (type === 'file' || type === 'symlink') return parent;
  }
  return undefined;
}
