import { randomUUID } from 'node:crypto';
import {
  chmodSync,
  closeSync,
  constants,
  fchmodSync,
  fstatSync,
  lstatSync,
  openSync,
  readdirSync,
  renameSync,
  rmdirSync,
  unlinkSync,
  type Stats,
} from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import { decodePath, encodePath, getParentPath } from '../../protocol/files/paths.js';
import { getErrorCode } from '../../protocol/errors.js';

const { O_RDONLY, O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK } = constants;
/** Linux only: opens an inode without needing any permission on it. */
const O_PATH = 0o10000000;
const IS_LINUX = process.platform === 'linux';
const OWNER_PERMISSIONS = 0o700;
const IGNORE_MISSING = { throwIfNoEntry: false } as const;
const MAX_BLOCKING_MS = 10;
const MAX_REMOVAL_DEPTH = 32;

type SystemPath = string | Buffer;

interface OpenDirectory {
  name: string;
  fd: number;
  /** A path that resolves to this directory. */
  prefix: string;
  /** The mode to restore on closing, if the owner's permissions had to be added. */
  originalMode?: number;
}

/**
 * Accesses the entries under `root` by relative path, without following any symbolic link. A background job can
 * replace a directory with a link at any time, so on Linux each directory is held open and its entries are reached
 * through its file descriptor. The calls are synchronous, which is several times faster for small files.
 */
export class ConfinedDirectory {
  /** From `root` down to the directory that was accessed last. */
  readonly #stack: OpenDirectory[] = [];
  #currentPath?: string;
  #yieldedAt = performance.now();

  private constructor(readonly root: string) {
    this.#push('', root);
  }

  static async use<Result>(root: string, callback: (directory: ConfinedDirectory) => Promise<Result>): Promise<Result> {
    const directory = new ConfinedDirectory(root);
    try {
      return await callback(directory);
    } finally {
      directory.#closeDownTo(0);
    }
  }

  /** Whether the caller should await `yieldEventLoop`. */
  get isYieldDue(): boolean {
    return performance.now() - this.#yieldedAt > MAX_BLOCKING_MS;
  }

  async yieldEventLoop(): Promise<void> {
    await setImmediate();
    this.#yieldedAt = performance.now();
  }

  /** Returns the time by the file system's own clock and resolution. */
  readClock(): number {
    const [root] = this.#stack;
    fchmodSync(root!.fd, OWNER_PERMISSIONS);
    root!.originalMode = undefined;
    return fstatSync(root!.fd).ctimeMs;
  }

  /** Returns the argument for a system call on `path`, valid until the next call. That call must not follow links. */
  resolve(path: string): SystemPath {
    return toSystemPath(`${this.#enter(getParentPath(path))}/${path.slice(path.lastIndexOf('/') + 1)}`);
  }

  listNames(path: string): string[] {
    const systemPath = toSystemPath(this.#enter(path));
    const names = readdirSync(systemPath);
    if (!names.some((name) => name.includes('\ufffd'))) return names;
    return readdirSync(systemPath, { encoding: 'buffer' }).map(decodePath);
  }

  getStats(path: string): Stats | undefined {
    return this.getChildStats(getParentPath(path), path.slice(path.lastIndexOf('/') + 1));
  }

  /** A scan calls it for each entry, so it builds no more strings than it must. */
  getChildStats(parent: string, name: string): Stats | undefined {
    const systemPath = `${this.#enter(parent)}/${name}`;
    const isWellFormed = name.isWellFormed() && (IS_LINUX || parent.isWellFormed());
    return lstatSync(isWellFormed ? systemPath : encodePath(systemPath), IGNORE_MISSING);
  }

  /** Returns a file descriptor for reading, whatever the mode. It does not block on a FIFO. */
  openEntry(path: string): number {
    return openReadable(this.resolve(path), O_NONBLOCK);
  }

  /** Removes `path` with its descendants, if it exists. */
  async removeEntry(path: string): Promise<void> {
    // Each level holds a file descriptor, so a directory that is nested too deeply is moved up and removed afterwards.
    const subtrees = [path];
    const remove = async (entryPath: string, depth: number): Promise<void> => {
      if (this.isYieldDue) await this.yieldEventLoop();
      const stats = this.getStats(entryPath);
      if (!stats) return;
      if (!stats.isDirectory()) return unlinkSync(this.resolve(entryPath));
      if (depth === MAX_REMOVAL_DEPTH) {
        const name = randomUUID();
        this.setMode(entryPath, OWNER_PERMISSIONS);
        const parentPrefix = this.#stack.at(-MAX_REMOVAL_DEPTH - 1)!.prefix;
        renameSync(this.resolve(entryPath), toSystemPath(`${parentPrefix}/${name}`));
        return void subtrees.push(joinPath(getParentPath(path), name));
      }
      for (const name of this.listNames(entryPath)) await remove(`${entryPath}/${name}`, depth + 1);
      rmdirSync(this.resolve(entryPath));
    };
    for (const subtree of subtrees) await remove(subtree, 0);
  }

  setMode(path: string, mode: number): void {
    const fd = this.openEntry(path);
    try {
      fchmodSync(fd, mode);
    } finally {
      closeSync(fd);
    }
  }

  #enter(path: string): string {
    if (path !== this.#currentPath) {
      this.#currentPath = undefined;
      const names = path === '' ? [''] : ['', ...path.split('/')];
      const sharedCount = names.findIndex((name, index) => this.#stack[index]?.name !== name);
      this.#closeDownTo(sharedCount < 0 ? names.length : sharedCount);
      for (const name of names.slice(this.#stack.length)) this.#push(name, `${this.#stack.at(-1)!.prefix}/${name}`);
      this.#currentPath = path;
    }
    return this.#stack.at(-1)!.prefix;
  }

  #push(name: string, path: string): void {
    const fd = openReadable(toSystemPath(path), O_DIRECTORY);
    const directory: OpenDirectory = { name, fd, prefix: IS_LINUX ? `/proc/self/fd/${fd}` : path };
    this.#stack.push(directory);
    const { mode } = fstatSync(fd);
    if ((mode & OWNER_PERMISSIONS) === OWNER_PERMISSIONS) return;
    fchmodSync(fd, mode | OWNER_PERMISSIONS);
    directory.originalMode = mode;
  }

  #closeDownTo(length: number): void {
    while (this.#stack.length > length) {
      const { fd, originalMode } = this.#stack.pop()!;
      try {
        if (originalMode !== undefined) fchmodSync(fd, originalMode);
      } finally {
        closeSync(fd);
      }
    }
  }
}

export function joinPath(parent: string, name: string): string {
  return parent === '' ? name : `${parent}/${name}`;
}

function toSystemPath(path: string): SystemPath {
  return path.isWellFormed() ? path : encodePath(path);
}

/** If the owner has no read permission, adds it for the duration of the `open` call. */
function openReadable(path: SystemPath, flags: number): number {
  try {
    return openSync(path, O_RDONLY | O_NOFOLLOW | flags);
  } catch (error) {
    if (getErrorCode(error) !== 'EACCES') throw error;
    // `chmod` follows links, so it goes through a descriptor of the inode itself.
    const inodeFd = IS_LINUX ? openSync(path, O_PATH | O_NOFOLLOW) : undefined;
    try {
      const stats = inodeFd === undefined ? lstatSync(path) : fstatSync(inodeFd);
      if (!stats.isFile() && !stats.isDirectory()) throw error;
      const inodePath = inodeFd === undefined ? path : `/proc/self/fd/${inodeFd}`;
      chmodSync(inodePath, stats.mode | 0o400);
      try {
        return openSync(inodePath, O_RDONLY | flags);
      } finally {
        chmodSync(inodePath, stats.mode);
      }
    } finally {
      if (inodeFd !== undefined) closeSync(inodeFd);
    }
  }
}
