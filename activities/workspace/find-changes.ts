import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { decodePath } from '../../protocol/files/paths.js';

const TIMEOUT_MS = 10_000;
const MAX_OUTPUT_BYTES = 16_000_000;
/** The clock may go back by this much between two scans without hiding a change. */
const CLOCK_TOLERANCE_MS = 50;

/** One instant, by the file system's clock and by `performance.now()`. */
export interface ScanTime {
  fileSystemMs: number;
  monotonicMs: number;
}

export interface RecentChanges {
  searchedDirectories: Set<string>;
  /** The other entries of those directories have not changed. */
  changedPaths: Set<string>;
}

/**
 * Finds the entries whose `ctime` is not before `since`, with GNU find, which follows no link and is several times
 * faster than an `lstat` from Node for each file. Returns undefined if it fails, or if the clock has gone back.
 */
export async function findRecentChanges(
  root: string,
  excludedNames: readonly string[],
  since: ScanTime,
  now: ScanTime,
): Promise<RecentChanges | undefined> {
  const clockLagMs = now.monotonicMs - since.monotonicMs - (now.fileSystemMs - since.fileSystemMs);
  if (process.platform !== 'linux' || clockLagMs > CLOCK_TOLERANCE_MS / 2) return undefined;
  const minTime = `@${((since.fileSystemMs - CLOCK_TOLERANCE_MS) / 1000).toFixed(3)}`;
  const pruneExcluded = excludedNames.flatMap((name) => ['-name', name, '-prune', '-o']);
  const printChanged = ['-newerct', minTime, '-printf', 'c%P\\0'];
  const printDirectories = ['-type', 'd', '(', ...pruneExcluded, '-printf', 'd%P\\0', ')'];
  const args = ['-P', root, ...printChanged, ',', ...printDirectories];
  const options = { env: { PATH: process.env.PATH }, timeout: TIMEOUT_MS, maxBuffer: MAX_OUTPUT_BYTES };
  const output = await promisify(execFile)('find', args, { ...options, encoding: 'buffer' }).catch(() => undefined);
  if (!output) return undefined;
  const lines = decodePath(output.stdout).split('\0');
  const selectPaths = (type: string) => new Set(lines.flatMap((line) => (line[0] === type ? line.slice(1) : [])));
  return { searchedDirectories: selectPaths('d'), changedPaths: selectPaths('c') };
}
