import { LongturnError } from '../errors.js';
import type { Manifest, OmissionReason } from './manifest.js';

/** What is saved of a conversation's workspace. */
export interface FileOptions {
  /** The names of directories that are not saved, at any depth. It replaces the default list, which has `node_modules`. */
  exclude?: readonly string[];
  /** Default 1 GB. */
  maxFileBytes?: number;
  /** The total size of the files. Default 10 GB. */
  maxTotalBytes?: number;
  /** The number of files, directories and symbolic links. Default 250,000. */
  maxFileCount?: number;
}

export const DEFAULT_FILE_OPTIONS: Required<FileOptions> = {
  exclude: [
    'node_modules',
    '.npm',
    '.pnpm-store',
    '.venv',
    'venv',
    '__pycache__',
    '.mypy_cache',
    '.pytest_cache',
    '.ruff_cache',
    '.tox',
    '.cache',
  ],
  maxFileBytes: 1e9,
  maxTotalBytes: 10e9,
  maxFileCount: 250_000,
};

export const OMISSION_DESCRIPTIONS: Record<OmissionReason, string> = {
  excluded: 'an excluded directory',
  special: 'a FIFO, socket or device',
  size: 'over the size limit for one file',
  credential: 'contains a configured credential',
};

export class FileLimitError extends LongturnError {
  // The base class tests a brand that all its subclasses share.
  static override [Symbol.hasInstance] = Function.prototype[Symbol.hasInstance];

  constructor(subject: string, limit: number, unit: string) {
    super('invalid_input', `${subject} is over the limit of ${limit.toLocaleString('en-US')} ${unit}.`);
  }
}

export function checkTotals(fileCount: number, totalBytes: number, options: Required<FileOptions>): void {
  if (fileCount > options.maxFileCount)
    throw new FileLimitError('The workspace', options.maxFileCount, 'files and directories');
  if (totalBytes > options.maxTotalBytes) throw new FileLimitError('The workspace', options.maxTotalBytes, 'bytes');
}

export function getTotalBytes(manifest: Manifest): number {
  let totalBytes = 0;
  for (const node of manifest.values()) if (node.type === 'file') totalBytes += node.size;
  return totalBytes;
}
