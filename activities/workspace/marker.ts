import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { getErrorCode } from '../../protocol/errors.js';

export const MARKER_SUFFIX = '.json';

/**
 * Records what last used a workspace directory. It is a file beside the directory, where the sandbox cannot reach it
 * and workers that share the disk can.
 */
export interface Marker {
  /** The id of the last call's upload, which is also that of its snapshot if it committed one. */
  upload?: string;
  /** The snapshot that the directory held before that call, or null for no files. */
  base?: string | null;
  /** The snapshot that a directory of an earlier version was adopted as, until a call runs in it. */
  adopted?: string;
}

/** Returns undefined if there is none. */
export function readMarker(directory: string): Marker | undefined {
  try {
    return JSON.parse(readFileSync(directory + MARKER_SUFFIX, 'utf8')) as Marker;
  } catch (error) {
    // A crash during the write truncates the file.
    if (error instanceof SyntaxError) return {};
    if (getErrorCode(error) !== 'ENOENT') throw error;
    return undefined;
  }
}

export function writeMarker(directory: string, marker: Marker): void {
  writeFileSync(directory + MARKER_SUFFIX, JSON.stringify(marker), { mode: 0o600 });
}

export function removeMarker(directory: string): void {
  rmSync(directory + MARKER_SUFFIX, { force: true });
}
