import { createHash } from 'node:crypto';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import type { Command } from 'commander';
import type { Filter, Longturn } from '../../client/index.js';
import { LongturnError, getErrorMessage } from '../../protocol/errors.js';
import { withClient, withConversation } from '../client.js';
import { addFilterFlags, hasFilter, pickFilter } from '../filters.js';
import { createIntegerParser, parseNonEmpty, type GlobalFlags } from '../flags.js';
import { EXIT_CODE, printLine, printResult, printStderr } from '../output.js';
import { withProgress } from '../progress.js';
import { readSubAgents, selectConversations } from '../selection.js';
import { formatCount, toSafeJson, toSingleLine } from '../text.js';

interface ExportFlags extends GlobalFlags, Filter {
  out?: string;
  limit?: number;
}

export function registerExportCommand(program: Command): void {
  const command = program
    .command('export [id]')
    .description('print a whole run as JSON, or write those that match to a directory, for `replay` and `eval`')
    .option('--out <directory>', 'write a file for each conversation and each of its sub-agents', parseNonEmpty)
    .option('--limit <n>', 'only the newest so many', createIntegerParser(1));
  addFilterFlags(command).action((id: string | undefined, flags: ExportFlags) => {
    const { out, limit } = flags;
    if (id !== undefined && (hasFilter(flags) || limit))
      throw new LongturnError('invalid_input', "Give either a conversation's id or filters, not both.");
    if (out !== undefined) return withClient(flags, (longturn) => exportToDirectory(longturn, id, out, flags));
    if (id === undefined)
      throw new LongturnError(
        'invalid_input',
        "Give a conversation's id, or --out DIRECTORY to export all that match.",
      );
    return withConversation(flags, id, async (conversation) => printLine(toSafeJson(await conversation.export(), 2)));
  });
}

async function exportToDirectory(
  longturn: Longturn,
  rootId: string | undefined,
  directory: string,
  flags: ExportFlags,
): Promise<void> {
  const ids =
    rootId === undefined
      ? await selectConversations(longturn, pickFilter(flags), flags)
      : [await longturn.conversation(rootId).status(), ...(await readSubAgents(longturn, rootId))].map(({ id }) => id);
  const { default: writeFileAtomic } = await import('write-file-atomic');
  const throwWriteError = (error: unknown): never => {
    throw new LongturnError('invalid_input', `Cannot write to the directory ${directory}: ${getErrorMessage(error)}`);
  };
  await mkdir(directory, { recursive: true, mode: 0o700 }).catch(throwWriteError);
  const files: { id: string; path: string }[] = [];
  const errors: { id: string; error: string }[] = [];
  await withProgress('Exporting', async (updateProgress) => {
    for (const [index, id] of ids.entries()) {
      const path = join(directory, getExportFileName(id));
      const json = await longturn
        .conversation(id)
        .export()
        .then((file) => toSafeJson(file, 2))
        .catch((error: unknown) => void errors.push({ id, error: getErrorMessage(error) }));
      if (json !== undefined) {
        await writeFileAtomic(path, `${json}\n`, { mode: 0o600, fsync: false }).catch(throwWriteError);
        files.push({ id, path });
      }
      updateProgress({ done: index + 1, total: ids.length });
    }
  });
  for (const { id, error } of errors) printStderr(`${id} was not exported: ${error}`);
  if (errors.length > 0) process.exitCode = EXIT_CODE.failed;
  printResult(flags, { files, errors }, () =>
    toSingleLine(`Exported ${formatCount(files.length, 'conversation')} to ${directory}.`),
  );
}

/** A file name that no other id has, also on Windows and on a file system that ignores case. */
function getExportFileName(id: string): string {
  if (/^(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[a-z\d][a-z\d_.-]{0,150}$/.test(id)) return `${id}.json`;
  const digest = createHash('sha256').update(id).digest('hex').slice(0, 16);
  return `${id.replace(/^\W+|[^\w-]+/g, '_').slice(0, 60)}~${digest}.json`;
}
