import type { Command } from 'commander';
import type { FileInfo } from '../../client/index.js';
import { withConversation } from '../client.js';
import { createIntegerParser, parseNonEmpty, type GlobalFlags } from '../flags.js';
import { printResult } from '../output.js';
import { formatCount, toSafeJson, toSingleLine } from '../text.js';

interface FilesFlags extends GlobalFlags {
  step?: number;
  out?: string;
  overwrite?: boolean;
}

const TYPE_CHARACTERS: Record<FileInfo['type'], string> = { file: '-', directory: 'd', symlink: 'l' };

export function registerFilesCommand(program: Command): void {
  program
    .command('files <id>')
    .description("list a conversation's files, or write them to a directory")
    .option('--step <n>', 'the files as this step left them (default: the latest)', createIntegerParser(0))
    .option('--out <directory>', 'write the files there', parseNonEmpty)
    .option('--overwrite', 'replace files that exist in the directory')
    .action((id: string, flags: FilesFlags, command: Command) => {
      const { step, out, overwrite } = flags;
      if (overwrite && out === undefined) command.error('error: --overwrite needs --out.');
      return withConversation(flags, id, async (conversation) => {
        const snapshot = await conversation.openFiles({ step });
        if (out === undefined) {
          const files = snapshot.listFiles();
          return printResult(flags, files, () => (files.length > 0 ? formatFiles(files) : 'No files.'));
        }
        const { exportFiles } = await import('../export-files.js');
        const { fileCount, byteCount } = await exportFiles(snapshot, out, { overwrite });
        const summary = `${formatCount(fileCount, 'file')} (${formatCount(byteCount, 'byte')})`;
        printResult(flags, { out, fileCount, byteCount }, () => toSingleLine(`Wrote ${summary} to ${out}.`));
      });
    });
}

/** Like `ls -l`. */
function formatFiles(files: FileInfo[]): string[] {
  const sizeWidth = String(files.reduce((max, { size }) => Math.max(max, size), 0)).length;
  return files.map(({ path, type, size, mode, target }) => {
    const permissions = 'rwxrwxrwx'.replace(/./g, (letter, index: number) => (mode & (0o400 >> index) ? letter : '-'));
    const suffix = target === undefined ? (type === 'directory' ? '/' : '') : ` -> ${formatPath(target)}`;
    return `${TYPE_CHARACTERS[type]}${permissions}  ${String(size).padStart(sizeWidth)}  ${formatPath(path)}${suffix}`;
  });
}

/** A path with a control character, an invisible character or a byte that is not UTF-8 is shown as a JSON string. */
function formatPath(path: string): string {
  const json = toSafeJson(path);
  return json === `"${path}"` && path === path.trim() ? path : json;
}
