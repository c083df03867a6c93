import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { LongturnError } from '../../protocol/errors.js';
import type { Export } from '../../protocol/journal/export.js';
import { readExport } from './file.js';

/** An export, a conversation, or the path of an export file or of a directory of them. */
export type ExportSource = string | URL | Export | { id: string; export(): Promise<Export> };

export interface ListedExport {
  /** Names the source in a message. */
  name: string;
  /** Reads and validates it. */
  read(): Promise<Export>;
}

/** Lists the exports of `sources` in order, without reading them. Throws if there is none. */
export async function listExports(sources: ExportSource | readonly ExportSource[]): Promise<ListedExport[]> {
  const exports: ListedExport[] = [];
  const emptyDirectoryErrors: LongturnError[] = [];
  for (const [index, source] of [sources ?? []].flat().entries()) {
    if (typeof source !== 'string' && !(source instanceof URL)) {
      const name = typeof source?.id === 'string' ? source.id : `cases[${index}]`;
      const isConversation = typeof Reflect.get(Object(source), 'export') === 'function';
      if (typeof Reflect.get(Object(source), 'cursor') === 'string') {
        const message = `cases[${index}] is a summary from list(). Pass \`longturn.conversation(summary.id)\` instead.`;
        throw new LongturnError('invalid_input', message);
      }
      const read = async () =>
        readExport(isConversation && 'export' in source ? await source.export() : (source as Export), name);
      exports.push({ name, read });
      continue;
    }
    const path = source instanceof URL && source.protocol === 'file:' ? fileURLToPath(source) : String(source);
    const paths = await listJsonFiles(path).catch(() => [path]);
    for (const name of paths) exports.push({ name, read: () => readExport(name) });
    if (paths.length > 0) continue;
    const error = new LongturnError(
      'invalid_input',
      `The directory ${path} has no .json file. Fill it with \`longturn export --out\`.`,
    );
    emptyDirectoryErrors.push(error);
    exports.push({ name: path, read: () => Promise.reject(error) });
  }
  if (exports.length > emptyDirectoryErrors.length) return exports;
  throw (
    emptyDirectoryErrors[0] ??
    new LongturnError('invalid_input', '`cases` is empty. Give at least one export or conversation.')
  );
}

/** Skips hidden files, such as those that macOS adds to an archive. */
async function listJsonFiles(directory: string): Promise<string[]> {
  const names = (await readdir(directory)).filter((name) => /^[^.].*\.json$/is.test(name));
  return names.sort(new Intl.Collator('en', { numeric: true }).compare).map((name) => join(directory, name));
}
