// Limits on a sandbox as a whole. A cgroup needs privileges that a worker rarely has, and rlimits do not fit: RLIMIT_AS and
// RLIMIT_DATA count each process's reserved address space, which breaks runtimes, and RLIMIT_NPROC does not apply to root.
// So the worker samples the sandbox's own /proc. Reads of procfs do no I/O, so they are synchronous.
import { readdirSync, readFileSync, statfsSync, statSync } from 'node:fs';

export interface SandboxLimits {
  /** The resident memory of all its processes, and its files in /tmp and /dev/shm. */
  maxMemoryBytes: number;
  /** The processes that commands have started. Threads do not count. */
  maxProcesses: number;
}

/** Sampling takes about this fraction of the worker's time, within the bounds of `INTERVAL_MS`. */
const DUTY_CYCLE = 0.02;
const INTERVAL_MS = { min: 20, max: 500 };
const TMPFS_PATHS = ['/', '/tmp', '/dev'];

const activeMonitors = new Set<LimitMonitor>();
let sampleTimer: NodeJS.Timeout | undefined;

function scheduleSample(delayMs: number): void {
  sampleTimer ??= setTimeout(() => {
    const startedAt = performance.now();
    for (const monitor of activeMonitors) monitor.checkLimits();
    sampleTimer = undefined;
    const intervalMs = Math.max(INTERVAL_MS.min, (performance.now() - startedAt) / DUTY_CYCLE);
    if (activeMonitors.size > 0) scheduleSample(Math.min(intervalMs, INTERVAL_MS.max));
  }, delayMs).unref();
}

/** Samples one sandbox while it runs a command or has a background job. An idle shell costs no CPU. */
export class LimitMonitor {
  #isCommandRunning = false;
  readonly #root: string;
  readonly #tmpfsPaths: string[];
  readonly #idleProcessCount: number;

  /** `pid` is the process that started the sandbox, whose shell must be idle. `onExceeded` gets the limit's description. */
  constructor(
    pid: number,
    private readonly limits: SandboxLimits,
    private readonly onExceeded: (limit: string) => void,
  ) {
    const root = findSandboxRoot(pid);
    if (!root)
      throw new Error(
        "The worker cannot read the sandbox's /proc, so it cannot enforce its limits. Set `maxMemoryBytes` and `maxProcesses` to Infinity to run without them.",
      );
    this.#root = root;
    // A host directory that the user mounts at one of these paths is not the sandbox's memory.
    this.#tmpfsPaths = TMPFS_PATHS.filter((path) => isSandboxMount(root, path)).map((path) => root + path);
    this.#idleProcessCount = listPids(`${root}/proc`).length;
  }

  beginCommand(): void {
    this.#isCommandRunning = true;
    activeMonitors.add(this);
    scheduleSample(INTERVAL_MS.min);
  }

  endCommand(): void {
    this.#isCommandRunning = false;
    this.checkLimits();
  }

  close(): void {
    activeMonitors.delete(this);
  }

  checkLimits(): void {
    const { maxMemoryBytes, maxProcesses } = this.limits;
    const pids = ignoreErrors(() => listPids(`${this.#root}/proc`)) ?? [];
    const processCount = pids.length - this.#idleProcessCount;
    if (processCount > maxProcesses) this.onExceeded(`limit of ${maxProcesses} processes`);
    else if (this.#exceedsMemoryLimit(pids))
      this.onExceeded(`memory limit of ${Math.round(maxMemoryBytes / 2 ** 20)} MiB`);
    else if (processCount <= 0 && !this.#isCommandRunning) this.close();
  }

  #exceedsMemoryLimit(pids: string[]): boolean {
    let tmpfsBytes = 0;
    for (const path of this.#tmpfsPaths) {
      const stats = ignoreErrors(() => statfsSync(path));
      if (stats) tmpfsBytes += (stats.blocks - stats.bfree) * stats.bsize;
    }
    const isOverLimit = (readCounters: (directory: string) => string) => {
      const text = pids.map((pid) => readCounters(`${this.#root}/proc/${pid}`)).join('');
      const privateBytes = sumCounters(text, /^(?:RssAnon|VmSwap|Pss_Anon|SwapPss):\s*(\d+)/gm);
      // A mapped file in a tmpfs is in both figures.
      const sharedBytes = Math.max(tmpfsBytes, sumCounters(text, /^(?:RssShmem|Pss_Shmem):\s*(\d+)/gm));
      return privateBytes + sharedBytes > this.limits.maxMemoryBytes;
    };
    // `status` is cheap, but counts a page once for each process that shares it, as after `fork`.
    return isOverLimit(readStatus) && isOverLimit(readProportionalCounters);
  }
}

function readStatus(directory: string): string {
  return ignoreErrors(() => readFileSync(`${directory}/status`, 'utf8')) ?? '';
}

/** Falls back to `status` on a kernel before 5.3, and for a process that is not dumpable. */
function readProportionalCounters(directory: string): string {
  const rollup = ignoreErrors(() => readFileSync(`${directory}/smaps_rollup`, 'utf8'));
  return rollup?.includes('Pss_Anon:') ? rollup : readStatus(directory);
}

/** Returns bytes. The first group of `pattern` is a number of KiB. */
function sumCounters(text: string, pattern: RegExp): number {
  return [...text.matchAll(pattern)].reduce((sum, [, kibibytes]) => sum + Number(kibibytes) * 1024, 0);
}

/** The root directory of the first descendant of `pid` that has its own /proc. */
function findSandboxRoot(pid: number): string | undefined {
  const pairs = listPids('/proc').map((child) => [child, /^PPid:\s*(\d+)/m.exec(readStatus(`/proc/${child}`))?.[1]]);
  const descendants = [String(pid)];
  for (const descendant of descendants) {
    if (isSandboxMount(`/proc/${descendant}/root`, '/proc')) return `/proc/${descendant}/root`;
    for (const [child, parent] of pairs) if (parent === descendant) descendants.push(child!);
  }
  return undefined;
}

function isSandboxMount(root: string, path: string): boolean {
  return ignoreErrors(() => statSync(root + path).dev !== statSync(path).dev) ?? false;
}

function listPids(procDirectory: string): string[] {
  return readdirSync(procDirectory).filter((name) => /^\d+$/.test(name));
}

/** A process may exit between any two reads. */
function ignoreErrors<Result>(read: () => Result): Result | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
