import { ToolError } from '@anthropic-ai/sdk/lib/tools/ToolError';
import type { Duration } from '@temporalio/common';
import { LRUCache } from 'lru-cache';
import { z } from 'zod';
import { toTimerMs } from '../../agent/duration.js';
import { Sessions } from '../../agent/sessions.js';
import { checkToolOptions } from '../../agent/tool-options.js';
import { createTool, type Context, type Tool, type ToolCall, type ToolOptions } from '../../agent/types.js';
import { getChildEnvironment } from '../shared/system.js';
import { parseInput, plainText } from '../shared/input.js';
import { findSecrets } from '../shared/secrets.js';
import {
  checkWorkspaceOptions,
  getManagedWorkspace,
  openWorkspace,
  WORKSPACE_LANE,
  type WorkspaceOptions,
} from '../shared/workspace.js';
import { bubblewrap, type Executor } from './executor.js';
import { restoreShellState, saveState } from './recovery.js';
import { Shell, type CommandResult } from './shell.js';

const schema = z
  .object({ command: plainText.max(1_000_000).optional(), restart: z.boolean().optional() })
  .refine(({ command, restart }) => command !== undefined || restart, 'Give a command, or restart: true');

export type BashInput = z.output<typeof schema>;

export interface BashOptions<C = Context> extends ToolOptions<BashInput, C>, WorkspaceOptions<C> {
  /** The timeout for one command. Default 2 min. */
  timeout?: Duration;
  /** Closes a shell that has had no command for this long. Default 30 min. */
  idleTimeout?: Duration;
  /** Longer output is truncated in the middle. Default 30,000. */
  maxCharacters?: number;
  /** Added to the shell's environment. */
  env?: Record<string, string>;
  /** Where the shell runs. Default `bubblewrap()`. */
  executor?: Executor<C>;
}

// Added to the tool's timeout, so that the command times out first and the model gets the partial output.
const TIMEOUT_GRACE_MS = 30_000;

/** A persistent, sandboxed shell for each conversation. Every call needs approval unless `approval` says otherwise. */
export function bash<C = Context>(options: BashOptions<C> = {}): Tool<BashInput, C> {
  checkToolOptions('bash()', options, {
    root: true,
    workspace: true,
    files: true,
    idleTimeout: true,
    maxCharacters: true,
    env: true,
    executor: true,
  });
  checkWorkspaceOptions('bash()', options);
  const { root, workspace, files, env, executor = bubblewrap(), ...otherOptions } = options;
  const { idleTimeout = '30m', maxCharacters = 30_000, ...toolOptions } = otherOptions;
  const timeoutMs = toTimerMs(options.timeout ?? '2m');
  const shells = new Sessions<Shell>('bash', toTimerMs(idleTimeout));
  // By conversation key: the limit that a background job exceeded between commands, which the next result reports.
  const exceededLimits = new LRUCache<string, string>({ max: 10_000 });

  async function startShell(call: ToolCall<C>): Promise<Shell> {
    const directory = await openWorkspace({ root, workspace }, call);
    return Shell.start(
      { workspace: directory, env: { ...getChildEnvironment(), HOME: directory, TERM: 'dumb', ...env } },
      (launch) => executor(launch, call),
      maxCharacters,
      (limit) => exceededLimits.set(call.conversationKey, limit),
    );
  }

  async function runCommand(shell: Shell, wasLost: boolean, command: string, call: ToolCall<C>): Promise<string> {
    const deadline = AbortSignal.timeout(timeoutMs);
    const signal = AbortSignal.any([call.signal, deadline]);
    const exceededLimit = exceededLimits.get(call.conversationKey);
    exceededLimits.delete(call.conversationKey);
    const notice = wasLost ? await restoreShellState(shell, command, { ...call, signal }, exceededLimit) : '';
    const result = await shell.run(command, signal);
    call.signal.throwIfAborted();
    if (result.state) await saveState(call, result.state);

    const statusLine = deadline.aborted && !result.state ? formatTimeout(timeoutMs) : formatExitStatus(result);
    const text = [notice, result.output.replace(/\n$/, ''), statusLine].filter(Boolean).join('\n') || '[No output]';
    if (result.exitCode !== 0) throw new ToolError(text);
    return text;
  }

  return createTool({
    ...toolOptions,
    approval: options.approval ?? true,
    lane: options.lane ?? WORKSPACE_LANE,
    timeout: timeoutMs + TIMEOUT_GRACE_MS,
    definition: { type: 'bash_20250124', name: 'bash' },
    parse: (input) => parseInput(schema, input),
    async run({ command, restart }, call) {
      if (restart) {
        await shells.closeSession(call.conversationKey);
        await saveState(call, undefined);
      }
      if (command === undefined) return 'The shell was restarted.';
      return shells.runInSession(
        call,
        () => startShell(call),
        (shell, wasLost) => runCommand(shell, wasLost, command, call),
      );
    },
    managedWorkspace: getManagedWorkspace({ root, workspace, files }, shells),
    close: () => shells.close(),
    secrets: findSecrets('bash()', Object.entries(env ?? {})),
  });
}

function formatTimeout(ms: number): string {
  return `[Timed out after ${ms / 1000} s. The shell and its processes were killed.]`;
}

function formatExitStatus({ exitCode, state, exceededLimit }: CommandResult): string {
  if (exceededLimit) return `[The sandbox exceeded its ${exceededLimit}. The shell and its processes were killed.]`;
  if (exitCode === undefined) return '[The shell ended before the command did.]';
  if (!state) return `[The shell exited with code ${exitCode}.]`;
  return exitCode === 0 ? '' : `[Exit code ${exitCode}]`;
}
