import type { Stats } from 'node:fs';
import { lstat, mkdir, open, rm, symlink, writeFile } from 'node:fs/promises';
import pMap from 'p-map';
import type { FileInfo, FileSnapshot } from '../client/index.js';
import { LongturnError, getErrorMessage } from '../protocol/errors.js';
import { encodePath, getParentPath, normalizePath, quotePath } from '../protocol/files/paths.js';

const CONCURRENCY = 16;

type ResolvePath = (path: string) => Buffer;

/**
 * Writes the files of `snapshot` into `outputDirectory`, and changes nothing if one would replace an existing entry without
 * `overwrite`. No path is opened through a symbolic link: each parent is a real directory that was checked or created here,
 * each entry is created exclusively, and links are created last.
 */
export async function exportFiles(snapshot: FileSnapshot, outputDirectory: string, { overwrite = false } = {}) {
  const resolvePath: ResolvePath = (path) => encodePath(`${outputDirectory}/${normalizePath(path)}`);
  const entries = snapshot.listFiles();
  const filterByType = (type: FileInfo['type']) => entries.filter((entry) => entry.type === type);
  const [files, links] = [filterByType('file'), filterByType('symlink')];
  try {
    await mkdir(outputDirectory, { recursive: true });
    const { existingDirectories, replacedPaths } = await findExistingEntries(entries, resolvePath, overwrite);
    for (const path of replacedPaths) await rm(resolvePath(path), { force: true });
    // The owner keeps full access, so that the directory can be filled and later removed.
    for (const { path, mode } of filterByType('directory'))
      if (!existingDirectories.has(path)) await mkdir(resolvePath(path), (mode & 0o777) | 0o700);
    await pMap(files, (file) => exportFile(snapshot, file, resolvePath(file.path)), { concurrency: CONCURRENCY });
    for (const { path, target } of links) await symlink(encodePath(target!), resolvePath(path));
  } catch (error) {
    if (error instanceof LongturnError) throw error;
    const message = `Cannot write the files to ${outputDirectory}: ${getErrorMessage(error)}`;
    throw new LongturnError('invalid_input', message, { cause: error });
  }
  return { fileCount: files.length + links.length, byteCount: files.reduce((sum, { size }) => sum + size, 0) };
}

/** `entries` has each directory before its children. */
async function findExistingEntries(entries: FileInfo[], resolvePath: ResolvePath, overwrite: boolean) {
  const listedDirectories = new Set(['']);
  const existingDirectories = new Set(['']);
  const replacedPaths: string[] = [];
  for (const { path, type } of entries) {
    const createError = (problem: string) =>
      new LongturnError('conflict', `Nothing was written: ${quotePath(path)} ${problem}.`);
    if (!listedDirectories.has(getParentPath(path))) throw createError('is not in a directory of the workspace');
    if (type === 'directory') listedDirectories.add(path);
    const existing = existingDirectories.has(getParentPath(path)) && (await findStats(resolvePath(path)));
    if (!existing) continue;
    if (existing.isDirectory() && type === 'directory') existingDirectories.add(path);
    else if (existing.isDirectory()) throw createError('is a directory in the output directory. Choose another --out');
    else if (overwrite) replacedPaths.push(path);
    else throw createError('exists in the output directory. Choose another --out, or add --overwrite');
  }
  return { existingDirectories, replacedPaths };
}

function findStats(path: Buffer): Promise<Stats | undefined> {
  return lstat(path).catch((error: NodeJS.ErrnoException) =>
    error.code === 'ENOENT' ? undefined : Promise.reject(error),
  );
}

/** The umask applies, and the set-user-ID and set-group-ID bits are dropped. A file that fails is not left truncated. */
async function exportFile(snapshot: FileSnapshot, { path, mode }: FileInfo, outputPath: Buffer): Promise<void> {
  const handle = await open(outputPath, 'wx', mode & 0o777);
  try {
    await writeFile(handle, snapshot.openFile(path).chunks);
  } catch (error) {
    await rm(outputPath, { force: true });
    throw error;
  } finally {
    await handle.close();
  }
}
