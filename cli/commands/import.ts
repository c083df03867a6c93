import type { Command } from 'commander';
import type { FileConversation } from '../../client/import/file.js';
import type { ImportOptions, Longturn } from '../../client/index.js';
import { LongturnError } from '../../protocol/errors.js';
import { withClient } from '../client.js';
import { createContextOption, parseNonEmpty, type GlobalFlags } from '../flags.js';
import { EXIT_CODE, printResult, printStderr } from '../output.js';
import { formatCount } from '../text.js';

interface ImportFlags extends GlobalFlags {
  agent?: string;
  id?: string;
  context?: Record<string, unknown>;
}

interface ImportReport {
  imported: number;
  unchanged: number;
  /** An item without `line` is a file that was not read to its end. */
  refused: { file: string; line?: number; id?: string; error: string }[];
}

/** Concurrent transactions share a commit on SQLite, and use several connections on PostgreSQL. */
const GROUP_SIZE = 64;
const GROUP_CHARS = 8_000_000;
const MAX_PRINTED_REFUSALS = 20;

export function registerImportCommand(program: Command): void {
  program
    .command('import <files...>')
    .description('create conversations from Messages API or AI SDK histories, in JSON or JSON Lines; nothing is run')
    .option('--agent <name>', 'the agent of each conversation that names none', parseNonEmpty)
    .option('--id <id>', "for a file with one conversation (default: its `id`, or else the file's name)", parseNonEmpty)
    .addOption(createContextOption("added to each conversation's own context"))
    .action(importFiles);
}

async function importFiles(files: string[], flags: ImportFlags): Promise<void> {
  if (flags.id !== undefined && files.length > 1)
    throw new LongturnError('invalid_input', `--id names one conversation; got ${files.length} files.`);
  const report: ImportReport = { imported: 0, unchanged: 0, refused: [] };
  const importAll = async (longturn: Longturn) => {
    for (const file of files) await importFile(longturn, file, flags, report);
  };
  await withClient(flags, importAll, { create: true });

  const { imported, unchanged, refused } = report;
  if (refused.length > 0) process.exitCode = EXIT_CODE.failed;
  for (const { file, line, id, error } of refused.slice(0, MAX_PRINTED_REFUSALS))
    printStderr(
      `error: ${line === undefined ? '' : `${file}, line ${line}${id === undefined ? '' : ` (${id})`}: `}${error}`,
    );
  if (refused.length > MAX_PRINTED_REFUSALS)
    printStderr(`${refused.length - MAX_PRINTED_REFUSALS} more errors are listed with --json.`);
  const details = [
    unchanged > 0 && `${unchanged} already imported`,
    refused.length > 0 && formatCount(refused.length, 'error'),
  ];
  printResult(
    flags,
    report,
    () => `${[`Imported ${formatCount(imported, 'conversation')}`, ...details].filter(Boolean).join('; ')}.`,
  );
}

async function importFile(longturn: Longturn, file: string, flags: ImportFlags, report: ImportReport): Promise<void> {
  const { readConversations } = await import('../../client/import/file.js');
  let group: FileConversation[] = [];
  const importGroup = async () => {
    const conversations = group;
    group = [];
    const outcomes = await Promise.all(
      conversations.map((conversation) => importRecord(longturn, conversation, flags).catch(toRefusal)),
    );
    for (const [index, outcome] of outcomes.entries()) {
      const { line, id } = conversations[index]!;
      if (typeof outcome === 'boolean') report[outcome ? 'imported' : 'unchanged']++;
      else
        report.refused.push({ file, line, id: typeof id === 'string' ? id.slice(0, 200) : undefined, error: outcome });
    }
  };
  let fileError: string | undefined;
  try {
    for await (const conversation of readConversations(file, flags.id)) {
      // Of two records with one id, the first is imported.
      if (group.some(({ id }) => id === conversation.id)) await importGroup();
      group.push(conversation);
      if (group.length >= GROUP_SIZE || group.reduce((sum, { charCount }) => sum + charCount, 0) > GROUP_CHARS)
        await importGroup();
    }
  } catch (error) {
    fileError = toRefusal(error);
  }
  await importGroup();
  if (fileError) report.refused.push({ file, error: fileError });
}

/** Returns whether the conversation is new. */
async function importRecord(longturn: Longturn, record: FileConversation, flags: ImportFlags): Promise<boolean> {
  const { id, agent = flags.agent, context = {}, messages } = record;
  if (messages === undefined)
    throw new LongturnError('invalid_input', 'Expected a conversation with `messages`, or a message with `role`.');
  if (id === undefined) throw new LongturnError('invalid_input', 'The conversation has no `id`.');
  if (agent === undefined) throw new LongturnError('invalid_input', 'The conversation names no `agent`. Give --agent.');
  const isObject = typeof context === 'object' && !Array.isArray(context);
  const options = { agent, context: isObject ? { ...context, ...flags.context } : context, messages } as ImportOptions;
  return (await longturn.importConversation(id as string, options)).isNew;
}

/** Returns the message of an error in the input. Rethrows any other error, which ends the command. */
function toRefusal(error: unknown): string {
  if (error instanceof LongturnError && ['invalid_input', 'conflict', 'unknown_agent'].includes(error.code))
    return error.message;
  throw error;
}
