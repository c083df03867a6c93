import { LongturnError } from '../errors.js';

export const MAX_PATH_BYTES = 4096;
const MAX_NAME_BYTES = 255;
const ESCAPE_OFFSET = 0xdc00;
/** With the `u` flag this matches lone surrogates only. */
const ESCAPED_BYTE = /([\udc80-\udcff])/u;
/** One well-formed multi-byte UTF-8 sequence in Latin-1 text, or else one byte that is not ASCII. */
const NON_ASCII_SEQUENCE =
  /[\xc2-\xdf][\x80-\xbf]|(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f]|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf])[\x80-\xbf]|[\x80-\xff]/g;

/** Decodes a file name losslessly. A byte that is not valid UTF-8 becomes the lone surrogate U+DC00 + byte (PEP 383). */
export function decodePath(bytes: Buffer): string {
  return bytes
    .toString('latin1')
    .replace(NON_ASCII_SEQUENCE, (sequence) =>
      sequence.length === 1
        ? String.fromCharCode(ESCAPE_OFFSET + sequence.charCodeAt(0))
        : Buffer.from(sequence, 'latin1').toString(),
    );
}

/** The inverse of `decodePath`: the bytes to pass to `node:fs`. */
export function encodePath(path: string): Buffer {
  const parts = path.split(ESCAPED_BYTE);
  return Buffer.concat(
    parts.map((part, index) => (index % 2 === 0 ? Buffer.from(part) : Buffer.of(part.charCodeAt(0) - ESCAPE_OFFSET))),
  );
}

/** Returns '' for a path at the top level. */
export function getParentPath(path: string): string {
  return path.slice(0, Math.max(0, path.lastIndexOf('/')));
}

/** Returns `path` in the form that snapshots use. Throws `invalid_input` unless it names an entry in the workspace. */
export function normalizePath(path: unknown): string {
  if (typeof path !== 'string')
    throw new LongturnError('invalid_input', `\`path\` must be a string; got ${typeof path}.`);
  const createError = (requirement: string) =>
    new LongturnError('invalid_input', `\`path\` must ${requirement}; got ${quotePath(path)}.`);
  if (path.length > MAX_PATH_BYTES || encodePath(path).length > MAX_PATH_BYTES)
    throw createError(`have at most ${MAX_PATH_BYTES} bytes`);
  const names = path.split('/').filter((name) => name !== '' && name !== '.');
  if (names.length === 0 || path.startsWith('/') || names.includes('..') || path.includes('\0'))
    throw createError('be relative to the workspace and not empty, with no ".." and no NUL');
  if (names.some((name) => encodePath(name).length > MAX_NAME_BYTES))
    throw createError(`have at most ${MAX_NAME_BYTES} bytes in each name`);
  return decodePath(encodePath(names.join('/')));
}

/** Formats a path for a message: truncated, with control characters and lone surrogates escaped. */
export function quotePath(path: string): string {
  return JSON.stringify(path.length > 200 ? `${path.slice(0, 200)}…` : path);
}
