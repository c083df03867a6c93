import { execFile } from 'node:child_process';
import { readdir } from 'node:fs/promises';
import { totalmem } from 'node:os';
import { resolve } from 'node:path';
import { promisify } from 'node:util';
import { toDefinitionError } from '../../agent/schema.js';
import type { Context, ToolCall } from '../../agent/types.js';
import { LongturnError } from '../../protocol/errors.js';
import { checkOptions } from '../../protocol/options.js';
import { getChildEnvironment, findProgram } from '../shared/system.js';
import { isWithin } from '../shared/workspace.js';
import type { SandboxLimits } from './limit-monitor.js';

export interface ShellLaunch {
  /** Starts a shell that uses standard input and output, and kills its process group when its input closes. */
  argv: string[];
  workspace: string;
  env: Record<string, string>;
  /** Has the worker enforce `limits` on the PID namespace that the command line creates on this machine. */
  setLimits?(limits: SandboxLimits): void;
}

/** Returns a command line that runs `argv`, as in a sandbox. It is spawned in `workspace`, with only `env`. */
export type Executor<C = Context> = (launch: ShellLaunch, call: ToolCall<C>) => string[] | Promise<string[]>;

export interface BubblewrapOptions {
  /** Shares the worker's network, its loopback services included. Default false. */
  network?: boolean;
  /** Additional paths to mount read-only. */
  readOnly?: string[];
  /** Additional paths to mount read-write. */
  writable?: string[];
  /** For all its processes and temporary files together. Default 4 GiB, or half of the worker's memory if that is less. */
  maxMemoryBytes?: number;
  /** Threads do not count. Default 1,024. */
  maxProcesses?: number;
}

// Not all of /usr and /etc: applications are installed in /usr/src, and their secrets in /etc.
const SYSTEM_PATHS = [
  ...['', '/usr', '/usr/local'].flatMap((prefix) =>
    ['bin', 'sbin', 'lib', 'lib32', 'lib64', 'libexec', 'include', 'share'].map((name) => `${prefix}/${name}`),
  ),
  ...['alternatives', 'ld.so.cache', 'passwd', 'group', 'hosts', 'localtime', 'os-release'].map(
    (name) => `/etc/${name}`,
  ),
];
const NETWORK_PATHS = ['resolv.conf', 'nsswitch.conf', 'ssl/certs', 'pki/ca-trust'].map((name) => `/etc/${name}`);

/** Configuration that a runtime in /usr links to, such as /etc/java-17-openjdk. */
const RUNTIME_CONFIGURATION = /^java(-\d+-openjdk)?$/;

/** RLIMIT_NPROC counts threads, and before Linux 5.14 also those outside the sandbox. */
const THREAD_LIMIT = { perProcess: 8, min: 4096 };
// These act between two samples of `LimitMonitor`: RLIMIT_NPROC bounds a fork loop, except for root, and the kernel's OOM
// killer prefers the sandbox to the worker.
const KERNEL_LIMITS_SCRIPT = '{ ulimit -u "$0"; echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null; exec "$@"';

/** Runs the shell in its own Linux namespaces, with only the system's programs and the workspace mounted. */
export function bubblewrap(options: BubblewrapOptions = {}): Executor<unknown> {
  const names = { network: true, readOnly: true, writable: true, maxMemoryBytes: true, maxProcesses: true } as const;
  checkOptions('bubblewrap()', options, names, 'invalid_definition');
  const limits = resolveLimits(options);
  const maxThreads = Math.max(THREAD_LIMIT.min, THREAD_LIMIT.perProcess * limits.maxProcesses);
  const launcher = ['bash', '--norc', '-c', KERNEL_LIMITS_SCRIPT, maxThreads === Infinity ? 'hard' : `${maxThreads}`];
  const { network, readOnly = [], writable = [] } = options;
  let bwrapPath: string | undefined;
  return async ({ argv, workspace, setLimits }, { workspaceAliases = [] }) => {
    if (Object.values(limits).some(Number.isFinite)) setLimits?.(limits);
    const runtimePaths = (await readdir('/etc'))
      .filter((name) => RUNTIME_CONFIGURATION.test(name))
      .map((name) => `/etc/${name}`);
    const project = process.cwd();
    const isProjectMounted = SYSTEM_PATHS.some((directory) => directory !== project && isWithin(directory, project));
    return [
      (bwrapPath ??= await findBubblewrap()),
      ...'--unshare-all --die-with-parent --new-session --cap-drop ALL --proc /proc --dev /dev --tmpfs /tmp'.split(' '),
      // The transcript can name these paths, and a write to a missing one would be lost. A later mount hides a link.
      ...workspaceAliases.flatMap((alias) => ['--symlink', workspace, alias]),
      ...toMountArgs('--ro-bind-try', [...SYSTEM_PATHS, ...runtimePaths]),
      ...(isProjectMounted ? ['--tmpfs', project] : []),
      ...(network ? ['--share-net', ...toMountArgs('--ro-bind-try', NETWORK_PATHS)] : []),
      // Mount the workspace at its host path, so that the shell and the editor use the same file paths.
      ...toMountArgs('--bind', [workspace, ...writable]),
      ...toMountArgs('--ro-bind', readOnly),
      '--chdir',
      workspace,
      '--',
      ...launcher,
      ...argv,
    ];
  };
}

/** Runs the shell without a sandbox, as the worker's user, who can read its credentials and the journal. */
export function unsandboxed(): Executor<unknown> {
  return ({ argv }) => argv;
}

function resolveLimits(options: BubblewrapOptions): SandboxLimits {
  const workerMemoryBytes = Math.min(totalmem(), process.constrainedMemory() || Infinity);
  const { maxMemoryBytes = Math.min(4 * 2 ** 30, Math.floor(workerMemoryBytes / 2)), maxProcesses = 1024 } = options;
  // The shell alone takes a few MiB, so a smaller value is probably in another unit.
  const rules = [
    ['maxMemoryBytes', maxMemoryBytes, 2 ** 24],
    ['maxProcesses', maxProcesses, 1],
  ] as const;
  for (const [name, value, min] of rules) {
    if (value === Infinity || (Number.isSafeInteger(value) && value >= min)) continue;
    throw toDefinitionError(
      `bubblewrap() needs \`${name}\` to be an integer of at least ${min}, or Infinity; got ${value}.`,
    );
  }
  return { maxMemoryBytes, maxProcesses };
}

async function findBubblewrap(): Promise<string> {
  const alternative = 'or give bash() another `executor`';
  const path = await findProgram(['bwrap'], `install the bubblewrap package, ${alternative}`);
  const args = '--unshare-all --ro-bind / / --proc /proc true'.split(' ');
  await promisify(execFile)(path, args, { env: getChildEnvironment() }).catch(({ stderr }: { stderr?: string }) => {
    const message = `bubblewrap cannot create a sandbox (${stderr?.trim()}): allow user namespaces, ${alternative}.`;
    throw new LongturnError('missing_dependency', message);
  });
  return path;
}

function toMountArgs(flag: string, paths: string[]): string[] {
  return paths.flatMap((path) => [flag, resolve(path), resolve(path)]);
}
