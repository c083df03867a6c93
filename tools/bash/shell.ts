import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { addAbortListener } from 'node:events';
import type { Session } from '../../agent/sessions.js';
import type { ShellLaunch } from './executor.js';
import { LimitMonitor, type SandboxLimits } from './limit-monitor.js';
import { OutputBuffer } from './output.js';
import { buildCommandScript, SUPERVISOR_SCRIPT } from './scripts.js';

export interface ShellState {
  directory: string;
  /** Names only: values may be secrets. */
  variables: string[];
}

export interface CommandResult {
  output: string;
  /** Absent when the shell was killed. */
  exitCode?: number;
  /** Absent when the shell has ended. */
  state?: ShellState;
  /** The description of the limit for which the shell was killed. */
  exceededLimit?: string;
}

/** A bash process that runs one command at a time and keeps its state between them. */
export class Shell implements Session {
  closed = false;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #output: OutputBuffer;
  readonly #delimiter: string;
  #pendingText = '';
  #monitor?: LimitMonitor;
  #exceededLimit?: string;
  #resolveCommand?: (result: Omit<CommandResult, 'output'>) => void;

  /** `onExceeded` gets the description of a limit for which the shell was killed while it ran no command. */
  static async start(
    { workspace, env }: Pick<ShellLaunch, 'workspace' | 'env'>,
    wrapCommand: (launch: ShellLaunch) => string[] | Promise<string[]>,
    maxCharacters: number,
    onExceeded: (limit: string) => void,
  ): Promise<Shell> {
    const delimiter = randomUUID();
    let limits: SandboxLimits | undefined;
    const argv = await wrapCommand({
      argv: ['bash', '--norc', '-c', SUPERVISOR_SCRIPT, delimiter],
      workspace,
      env,
      setLimits: (sandboxLimits) => void (limits = sandboxLimits),
    });
    return new Shell({ argv, workspace, env }, delimiter, maxCharacters, limits && { limits, onExceeded });
  }

  private constructor(
    { argv: [command = '', ...args], workspace, env }: ShellLaunch,
    delimiter: string,
    maxCharacters: number,
    private readonly sandbox?: { limits: SandboxLimits; onExceeded(limit: string): void },
  ) {
    this.#delimiter = delimiter;
    this.#output = new OutputBuffer(maxCharacters);
    this.#child = spawn(command, args, { cwd: workspace, env, detached: true });
    this.#child.stdout.setEncoding('utf8').on('data', (text: string) => this.#parseOutput(text));
    this.#child.stderr.setEncoding('utf8').on('data', (text: string) => this.#output.append(text));
    this.#child.stdin.on('error', () => undefined); // The process has ended, which is handled below.
    this.#child.on('error', (error) => this.#output.append(error.message));
    this.#child.on('close', () => this.close());
  }

  /** Kills the shell when `signal` aborts, and then resolves with the output so far. */
  async run(command: string, signal: AbortSignal): Promise<CommandResult> {
    if (signal.aborted) this.close();
    const listener = addAbortListener(signal, () => this.close());
    try {
      await this.#startMonitor();
      if (!this.closed) this.#monitor?.beginCommand();
      const result = await this.#sendCommand(command);
      if (!this.closed) this.#monitor?.endCommand();
      return {
        ...(this.#exceededLimit ? { exceededLimit: this.#exceededLimit } : result),
        output: this.#output.flush(),
      };
    } finally {
      this.#resolveCommand = undefined;
      listener[Symbol.dispose]();
    }
  }

  async #startMonitor(): Promise<void> {
    if (!this.sandbox || this.#monitor) return;
    // The sandbox is complete once its shell has answered.
    if (!(await this.#sendCommand(':')).state || this.closed) return;
    const { limits, onExceeded } = this.sandbox;
    this.#monitor = new LimitMonitor(this.#child.pid!, limits, (limit) => {
      if (this.#resolveCommand) this.#exceededLimit = limit;
      else onExceeded(limit);
      this.close();
    });
  }

  #sendCommand(command: string): Promise<Omit<CommandResult, 'output'>> {
    return new Promise((resolve) => {
      this.#resolveCommand = resolve;
      if (this.closed) resolve({});
      else this.#child.stdin.write(buildCommandScript(command, this.#delimiter));
    });
  }

  close(): void {
    if (this.closed) return;
    this.closed = true;
    this.#monitor?.close();
    try {
      if (this.#child.pid) process.kill(-this.#child.pid, 'SIGKILL');
    } catch {
      // The group has already ended.
    }
    for (const stream of this.#child.stdio) stream?.destroy();
    this.#output.append(this.#pendingText);
    this.#resolveCommand?.({});
  }

  #parseOutput(text: string): void {
    const delimiter = `\0${this.#delimiter}`;
    const [before = '', status, ...after] = (this.#pendingText + text).split(delimiter);
    if (status === undefined) {
      // Hold back the end of the text, which may be the start of a delimiter.
      const splitIndex = before.length - delimiter.length;
      this.#output.append(before.slice(0, Math.max(0, splitIndex)));
      this.#pendingText = before.slice(Math.max(0, splitIndex));
      return;
    }
    this.#output.append(before);
    this.#pendingText = after.length === 0 ? delimiter + status : '';
    if (after.length === 0) return;

    const [exitCode, directory, names = ''] = status.split('\0');
    const state = directory ? { directory, variables: names.split('\n') } : undefined;
    this.#resolveCommand?.({ exitCode: Number(exitCode), state });
    if (state) this.#parseOutput(after.join(delimiter));
    else this.close();
  }
}
