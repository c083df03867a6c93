import type { Command } from 'commander';
import type { Filter, ForkOptions } from '../../client/index.js';
import { LongturnError } from '../../protocol/errors.js';
import { withClient, withConversation } from '../client.js';
import { describeDroppedThinking, describeUsage } from '../describe.js';
import { addFilterFlags, pickFilter } from '../filters.js';
import { addPair, readTextArg, createByOption, createIntegerParser, type GlobalFlags } from '../flags.js';
import { reportDetached } from '../follow/index.js';
import { printStderr, printResult } from '../output.js';
import { withProgress } from '../progress.js';
import { formatCount, toSingleLine } from '../text.js';
import { createTimeoutOption, runWithWatchdog, type TimeoutFlags } from '../watchdog.js';

interface ForkFlags extends GlobalFlags, Omit<ForkOptions, 'message' | 'results'> {
  message?: string;
  result?: Record<string, string>;
}

export function registerManageCommands(program: Command): void {
  program
    .command('fork <id>')
    .description('start a new conversation with all that came before a step; it goes on from there')
    .option('--at <step>', 'the step to make anew, from 1 (default: after the last)', createIntegerParser(1))
    .option('--id <new>', "the fork's id (default: a new one)")
    .option('--message <text>', 'in place of the message that the step answered, or after its tool results')
    .option('--result <call=text>', 'another result for a call before the step; may be repeated', addPair<string>)
    .option('--model <model>', 'go on with this model')
    .option('--agent <name>', "go on with this agent's deployed definition")
    .option('--no-gate', 'run tools that are not readOnly without asking, though the source may have run them')
    .addOption(createByOption('who forks, and so cannot approve calls that name a role'))
    .action(forkConversation);

  program
    .command('upgrade <id>')
    .description("move a conversation to the deployed agent's model, prompt and tools")
    .action(upgradeConversation);

  program
    .command('compact <id>')
    .description('have the API summarize a conversation; the journal keeps everything')
    .option('--instructions <text>', 'what the summary should keep')
    .addOption(createTimeoutOption())
    .action(compactConversation);

  program
    .command('delete <id>')
    .description('stop a conversation and remove its content; its forks stay whole')
    .action(async (id: string, flags: GlobalFlags) => {
      await withConversation(flags, id, (conversation) => conversation.delete());
      printResult(flags, { id, deleted: true }, () => toSingleLine(`Deleted ${id}.`));
    });

  addFilterFlags(program.command('prune').description('delete the conversations that ended before --older-than'))
    .option('--dry-run', 'list what would be deleted, and change nothing')
    .action(pruneConversations);
}

function forkConversation(sourceId: string, flags: ForkFlags): Promise<void> {
  const { at, id, by, result: results, model, agent, gate } = flags;
  return withConversation(flags, sourceId, async (conversation) => {
    const message = flags.message && (await readTextArg(flags.message));
    await reportDetached(await conversation.fork({ at, id, by, message, results, model, agent, gate }), flags);
  });
}

async function upgradeConversation(id: string, flags: GlobalFlags): Promise<void> {
  const { changed, droppedThinking } = await withConversation(flags, id, (conversation) => conversation.upgrade());
  printResult(flags, { id, changed, droppedThinking }, () =>
    changed ? `Upgraded. ${describeDroppedThinking(droppedThinking)}` : 'It has the deployed definition already.',
  );
}

async function compactConversation(id: string, flags: GlobalFlags & TimeoutFlags & { instructions?: string }) {
  const { usage } = await withConversation(flags, id, async (conversation) => {
    const { status } = await conversation.status();
    if (status === 'running' || status === 'waiting') printStderr('It will be compacted once its turn has ended.');
    const runCompaction = (signal: AbortSignal) => conversation.compact({ instructions: flags.instructions, signal });
    return runWithWatchdog(flags, () => conversation.checkWorker(), runCompaction);
  });
  printResult(flags, { id, usage }, () => `Compacted, for ${describeUsage(usage)}.`);
}

async function pruneConversations(flags: GlobalFlags & Filter & { dryRun?: boolean }): Promise<void> {
  const { olderThan, dryRun } = flags;
  if (olderThan === undefined) throw new LongturnError('invalid_input', 'prune requires --older-than, such as 30d.');
  const { ids } = await withClient(flags, (longturn) =>
    withProgress('Pruning', (onProgress) => longturn.prune({ ...pickFilter(flags), olderThan, dryRun, onProgress })),
  );
  printResult(flags, { ids }, () => ids.map(toSingleLine));
  printStderr(`${formatCount(ids.length, 'conversation')} ${dryRun ? 'would be deleted' : 'deleted'}.`);
}
