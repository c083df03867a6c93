import { randomUUID } from 'node:crypto';
import { constants, type Dirent, type Stats } from 'node:fs';
import { lstat, mkdir, open, readdir, readlink, realpath, rename, rm } from 'node:fs/promises';
import { basename, dirname, join, relative, resolve, sep } from 'node:path';
import { ToolError } from '@anthropic-ai/sdk/lib/tools/ToolError';
import { getErrorCode } from '../shared/system.js';
import { isWithin } from '../shared/workspace.js';

const MAX_FILE_BYTES = 16 * 1024 * 1024;
const MAX_SYMLINKS = 40;
const { O_RDONLY, O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK } = constants;

/** A resolved path inside the workspace `root`. Its operations never follow a symbolic link. */
export class ConfinedPath {
  private constructor(
    private readonly root: string,
    readonly path: string,
  ) {}

  /** `root` must be a real path. */
  static async resolve(root: string, inputPath: string): Promise<ConfinedPath> {
    const path = await resolveSymlinks(resolve(root, inputPath));
    if (!isWithin(root, path)) throw new ToolError(`${inputPath} is outside the workspace. Use a path within ${root}.`);
    return new ConfinedPath(root, path);
  }

  stat(): Promise<Stats | undefined> {
    return this.#runAtPath((path) => lstat(path)).catch(ignoreErrorCode('ENOENT'));
  }

  read(): Promise<Buffer> {
    return this.#runAtPath(async (path) => {
      // Opening a named pipe would otherwise wait for a writer.
      const file = await open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
      try {
        const stats = await file.stat();
        if (!stats.isFile()) throw new ToolError(`${this.path} is not a regular file.`);
        if (stats.size > MAX_FILE_BYTES) throw new ToolError(`${this.path} is over the limit of 16 MiB.`);
        return await file.readFile();
      } finally {
        await file.close();
      }
    });
  }

  /** Writes atomically. Preserves the file's mode and, if the worker has permission, its owner. */
  async write(bytes: Buffer): Promise<void> {
    const existing = await this.stat();
    if (existing && !existing.isFile()) throw new ToolError(`${this.path} is not a regular file.`);
    if (existing && !(existing.mode & 0o200)) throw new ToolError(`${this.path} is read-only.`);
    await this.#runAtPath(async (path) => {
      const tempPath = join(dirname(path), `.${randomUUID()}`);
      const file = await open(tempPath, 'wx');
      try {
        if (existing) {
          await file.chown(existing.uid, existing.gid).catch(ignoreErrorCode('EPERM'));
          await file.chmod(existing.mode & 0o777);
        }
        await file.writeFile(bytes);
        await file.sync();
        await rename(tempPath, path);
      } finally {
        await file.close();
        await rm(tempPath, { force: true });
      }
    }, true);
  }

  remove(): Promise<void> {
    return this.#runAtPath((path) => rm(path, { force: true }));
  }

  readEntries(): Promise<Dirent[]> {
    return this.#runInDir(this.path, false, (dir) => readdir(dir, { withFileTypes: true }));
  }

  /** Lists relative paths, with a trailing slash for directories. Symbolic links are listed but not followed. */
  async list(depth: number): Promise<string[]> {
    const entries = await this.readEntries();
    const paths: string[] = [];
    for (const entry of entries.filter(({ name }) => !name.startsWith('.') && name !== 'node_modules')) {
      const name = entry.isDirectory() ? `${entry.name}/` : entry.name;
      paths.push(name);
      if (!entry.isDirectory() || depth === 1) continue;
      const childPaths = await new ConfinedPath(this.root, join(this.path, entry.name))
        .list(depth - 1)
        .catch(ignoreErrorCode('EACCES'));
      for (const path of childPaths ?? []) paths.push(name + path);
    }
    return paths.sort();
  }

  #runAtPath<Result>(callback: (path: string) => Promise<Result>, create = false): Promise<Result> {
    if (this.path === this.root) return callback(this.root);
    return this.#runInDir(dirname(this.path), create, (dir) => callback(join(dir, basename(this.path))));
  }

  // A sandboxed background job could replace a directory with a symbolic link after `resolve`. On Linux, each directory
  // is held open and the next is opened through its file descriptor, which a later replacement does not affect.
  async #runInDir<Result>(
    target: string,
    create: boolean,
    callback: (dir: string) => Promise<Result>,
  ): Promise<Result> {
    const openNext = async (dir: string, [name, ...remaining]: string[]): Promise<Result> => {
      if (!name) return callback(dir);
      const next = join(dir, name);
      if (create) await mkdir(next).catch(ignoreErrorCode('EEXIST'));
      const handle = await open(next, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
      try {
        return await openNext(process.platform === 'linux' ? `/proc/self/fd/${handle.fd}` : next, remaining);
      } finally {
        await handle.close();
      }
    };
    return openNext(this.root, relative(this.root, target).split(sep));
  }
}

/** Like `realpath`, for a path that need not exist and may end in a dangling link. */
async function resolveSymlinks(path: string, linkCount = 0): Promise<string> {
  if (linkCount > MAX_SYMLINKS) throw new ToolError('The path contains too many symbolic links.');
  const realPath = await realpath(path).catch(() => undefined);
  if (realPath !== undefined) return realPath;
  const parent = await resolveSymlinks(dirname(path), linkCount);
  const candidate = join(parent, basename(path));
  const target = await readlink(candidate).catch(() => undefined);
  return target === undefined ? candidate : resolveSymlinks(resolve(parent, target), linkCount + 1);
}

function ignoreErrorCode(code: string) {
  return (error: unknown): undefined => {
    if (getErrorCode(error) !== code) throw error;
  };
}
