import { statSync } from 'node:fs';
import type { Command } from 'commander';
import { getErrorMessage } from '../../protocol/errors.js';
import type { Replay, ReplayOptions } from '../../testing/replay/index.js';
import { formatDifference } from '../difference.js';
import type { GlobalFlags } from '../flags.js';
import { EXIT_CODE, printResult } from '../output.js';
import { withProgress } from '../progress.js';
import { formatCount, toSingleLine } from '../text.js';

const EXCERPT_CHARS = 600;

export function registerReplayCommand(program: Command): void {
  program
    .command('replay <path>')
    .description('run an export, or a directory of them, again offline, and show the first divergence')
    .option('--agent <file>', 'check the run against this agent file')
    .option('--run <tools...>', "run these of the agent's tools for real")
    .action(async (path: string, flags: GlobalFlags & { agent?: string; run?: string[] }) => {
      const { loadAgentFile } = await import('../agent-file/index.js');
      const options = {
        agent: flags.agent === undefined ? undefined : (await loadAgentFile(flags.agent)).agents,
        run: flags.run,
      };
      if (statSync(path, { throwIfNoEntry: false })?.isDirectory()) return replayDirectory(path, options, flags);
      const { replay } = await import('../../testing/replay/index.js');
      const result = await replay(path, options);
      if (result.divergence) process.exitCode = EXIT_CODE.failed;
      printResult(flags, result, () => describeReplay(result).map(toSingleLine));
    });
}

async function replayDirectory(directory: string, options: ReplayOptions, flags: GlobalFlags): Promise<void> {
  const [{ createDirectoryReplayer }, { listExports }] = await Promise.all([
    import('../../testing/replay/index.js'),
    import('../../testing/replay/sources.js'),
  ]);
  const replayExport = createDirectoryReplayer(options);
  const sources = await listExports(directory);
  const replays: (Replay & { file: string })[] = [];
  const errors: { file: string; error: string }[] = [];
  await withProgress('Replaying', async (updateProgress) => {
    for (const [index, { name: file, read }] of sources.entries()) {
      try {
        replays.push({ file, ...(await replayExport(await read())) });
      } catch (error) {
        errors.push({ file, error: getErrorMessage(error) });
      }
      updateProgress({ done: index + 1, total: sources.length });
    }
  });
  const divergedReplays = replays.filter(({ divergence }) => divergence);
  if (divergedReplays.length + errors.length > 0) process.exitCode = EXIT_CODE.failed;
  const counts = `${replays.length - divergedReplays.length} with no divergence, ${divergedReplays.length} diverged, ${errors.length} not replayed`;
  printResult(flags, { replays, errors }, () =>
    [
      ...errors.map(({ file, error }) => (error.startsWith(file) ? error : `${file}: ${error}`)),
      ...divergedReplays.flatMap(describeReplay),
      `${formatCount(sources.length, 'export')}: ${counts}.`,
    ].map(toSingleLine),
  );
}

function describeReplay({ id, steps, status, error, divergence }: Replay): string[] {
  if (!divergence) {
    const ending = error ? `${status}: ${error.message}` : `${status}.`;
    return [`Replayed ${id}: ${formatCount(steps, 'step')}, no divergence.`, `As recorded, it is ${ending}`];
  }
  return [
    `${id} diverges at step ${divergence.step}: ${divergence.what}.`,
    ...formatDifference(divergence, EXCERPT_CHARS),
  ];
}
