import type { Runtime } from '../../activities/runtime.js';
import { adoptWorkspaces, createDirectoryCleanup, listRoots } from '../../activities/workspace/maintenance.js';
import { PeriodicTask } from './periodic-task.js';

const PACK_CLEANUP_INTERVAL_MS = 30_000;
const DIRECTORY_CLEANUP_INTERVAL_MS = 2000;

/** Starts the tasks that maintain the file store and this worker's workspace directories. */
export function startFileTasks(runtime: Runtime): PeriodicTask[] {
  const { files, log, shutdownSignal } = runtime;
  const packCleanup = new PeriodicTask('delete expired file content', PACK_CLEANUP_INTERVAL_MS, log, () =>
    files.packs.deleteExpiredPacks(shutdownSignal),
  );
  if (listRoots(runtime).length === 0) return [packCleanup];
  const adoption = new PeriodicTask('adopt existing workspaces', undefined, log, () => adoptWorkspaces(runtime));
  adoption.run();
  const cleanUp = createDirectoryCleanup(runtime);
  return [
    packCleanup,
    adoption,
    new PeriodicTask('remove deleted workspaces', DIRECTORY_CLEANUP_INTERVAL_MS, log, cleanUp),
  ];
}
