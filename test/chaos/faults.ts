import { setTimeout as sleep } from 'node:timers/promises';
import { pollUntil } from '../../dev-server/wait.js';
import { readAuditLog, appendAuditRecord, getSeededRandom } from './processes/shared.js';

/** Each round of faults is a shuffle of this list, so that even a short run has every kind. */
const FAULT_KINDS = [
  'worker in a tool',
  'worker',
  'client',
  'freeze',
  'postgres',
  'temporal',
  'stalled database',
  'read-only database',
  'failover',
  'rolling deploy',
  'blocking tool',
  'worker',
  'client',
  'freeze',
  'worker in a tool',
];

export function planFaults(seed, faultCount) {
  const rounds = Array.from({ length: Math.ceil(faultCount / FAULT_KINDS.length) }, (_, round) =>
    FAULT_KINDS.slice(0, faultCount - round * FAULT_KINDS.length)
      .map((kind, index) => ({ kind, sortKey: getSeededRandom(seed, 'order', round, index) }))
      .sort((a, b) => a.sortKey - b.sortKey),
  );
  return rounds
    .flat()
    .map(({ kind }, index) => ({ kind, getRandom: (key) => getSeededRandom(seed, 'fault', index, key) }));
}

/** Resolves after the fault and any server restart. A freeze adds the promise of its SIGCONT to `resumes`. */
export async function injectFault(
  { kind, getRandom },
  { workers, clients, temporal, postgres, proxy, auditLog, resumes },
) {
  const isAvailable = ({ isReady, isFrozen }) => isReady && !isFrozen;
  const pickProcess = async (group) => {
    await pollUntil(() => group.some(isAvailable), 120_000);
    const available = group.filter(isAvailable);
    if (available.length === 0) throw new Error('No process became ready within 120000 ms.');
    return available[Math.floor(getRandom('victim') * available.length)];
  };
  switch (kind) {
    case 'worker in a tool': {
      await pickProcess(workers);
      const isCharging = ({ child }) =>
        readAuditLog(auditLog).some(
          ({ tool, pid, at }) => ['charge', 'bash'].includes(tool) && pid === child.pid && at > Date.now() - 500,
        );
      const chargingWorker = await pollUntil(() => workers.filter(isAvailable).find(isCharging), 3000);
      return (chargingWorker ?? (await pickProcess(workers))).kill();
    }
    case 'worker':
      return (await pickProcess(workers)).kill();
    case 'client':
      return (await pickProcess(clients)).kill();
    case 'freeze': {
      const worker = await pickProcess(workers);
      const { child } = worker;
      const from = Date.now();
      worker.isFrozen = child.kill('SIGSTOP');
      // Most freezes exceed the heartbeat timeout, so Temporal retries the activities on another worker.
      const resume = sleep(6000 + getRandom('length') * 8000).then(() => {
        child.kill('SIGCONT');
        worker.isFrozen = false;
        appendAuditRecord(auditLog, { type: 'frozen', pid: child.pid, from });
      });
      return void resumes.push(resume);
    }
    case 'blocking tool': {
      const worker = await pickProcess(workers);
      const sentAt = Date.now();
      const hasBlocked = () => readAuditLog(auditLog).some(({ type, from }) => type === 'blocked' && from >= sentAt);
      // No other fault picks this worker meanwhile, since a kill would cut the block short.
      worker.isFrozen = true;
      worker.sendMessage({ blockMs: 9000 + getRandom('length') * 4000 });
      return void resumes.push(pollUntil(hasBlocked, 25_000).then(() => (worker.isFrozen = false)));
    }
    case 'rolling deploy': {
      // The first worker runs without the agent until the second has been replaced.
      const first = await pickProcess(workers);
      await first.redeploy({ isRolledBack: true });
      await pollUntil(() => first.isReady, 120_000);
      await (await pickProcess(workers.filter((worker) => worker !== first))).redeploy();
      return first.redeploy();
    }
    case 'stalled database':
      return proxy.silence();
    case 'read-only database':
      await postgres.setReadOnly(true);
      await sleep(2000 + getRandom('length') * 6000);
      return postgres.setReadOnly(false);
    // To a server that has every commit, as with a synchronous replica. The old connections get no reset.
    case 'failover':
      proxy.silence();
      await postgres.kill();
      return postgres.restart();
    default: {
      const server = kind === 'temporal' ? temporal : postgres;
      await server.kill();
      await sleep(getRandom('length') * 2000);
      return server.restart();
    }
  }
}
