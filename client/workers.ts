import { inspect } from 'node:util';
import type { Priority } from '@temporalio/common';
import { LongturnError } from '../protocol/errors.js';
import { checkOptions } from '../protocol/options.js';
import { listLiveWorkers, hasEverHadWorker } from '../store/registry.js';
import { formatJournalTag } from '../temporal/target.js';
import type { Session } from './session.js';

interface WorkerRequirement {
  taskQueue: string;
  agent?: string;
}

// A long poll lasts a minute, and Temporal still lists a poller for several minutes after it has stopped.
const MAX_POLLER_AGE_MS = 75_000;
const TASK_QUEUE_TYPE_ACTIVITY = 2;

/** Throws if the running workers lack the agent or use another journal. With no workers, the message is queued. */
export async function checkDeliverable(session: Session, requirement: WorkerRequirement): Promise<void> {
  await session.temporal();
  if (await isServed(session, requirement)) return;
  if (!(await hasEverHadWorker(session.journal, requirement.taskQueue)))
    await checkPollersUseJournal(session, requirement);
}

/** Throws unless Temporal is up and a worker on this journal serves the agent. */
export async function checkWorker(session: Session, requirement: WorkerRequirement): Promise<void> {
  await session.ping();
  if (await isServed(session, requirement)) return;
  await checkPollersUseJournal(session, requirement);
  const hint = 'Start `longturn dev FILE` or `longturn worker FILE`; nothing is lost meanwhile.';
  throw new LongturnError('no_worker', `No worker is polling the task queue "${requirement.taskQueue}". ${hint}`);
}

/** Temporal would reject every wake signal with an invalid `priority`, so the conversation would never start. */
export function checkPriority(priority: Priority = {}): void {
  checkOptions('`priority`', priority, { priorityKey: true, fairnessKey: true, fairnessWeight: true });
  const { priorityKey = 1, fairnessKey = '', fairnessWeight = 1 } = priority;
  const isKeyValid = Number.isInteger(priorityKey) && priorityKey >= 0 && priorityKey < 2 ** 31;
  const isFairnessValid = typeof fairnessKey === 'string' && Buffer.byteLength(fairnessKey) <= 64;
  if (isKeyValid && isFairnessValid && Number.isFinite(fairnessWeight) && fairnessWeight >= 0) return;
  const expected = 'a positive integer priorityKey, a fairnessKey of up to 64 bytes and a positive fairnessWeight';
  throw new LongturnError('invalid_input', `\`priority\` requires ${expected}; got ${inspect(priority)}.`);
}

export async function listServedAgents({ journal }: Session, taskQueue: string): Promise<string[]> {
  return [...new Set((await listLiveWorkers(journal, taskQueue)).flatMap(({ agents }) => agents))].sort();
}

/** Whether a running worker has the agent. Throws `unknown_agent` if workers run and none has it. */
export async function isServed(session: Session, { taskQueue, agent }: WorkerRequirement): Promise<boolean> {
  const agents = await listServedAgents(session, taskQueue);
  if (agents.length === 0) return false;
  if (agent === undefined || agents.includes(agent)) return true;
  const message = `No running worker has an agent ${JSON.stringify(agent)}. Use one of: ${agents.join(', ')}; or add it to the agent file.`;
  throw new LongturnError('unknown_agent', message);
}

async function checkPollersUseJournal({ journal, temporal }: Session, { taskQueue }: WorkerRequirement): Promise<void> {
  const client = await temporal();
  const { pollers } = await client.workflowService.describeTaskQueue({
    namespace: client.options.namespace,
    taskQueue: { name: taskQueue },
    taskQueueType: TASK_QUEUE_TYPE_ACTIVITY,
  });
  const now = await journal.getTime();
  const identities = pollers
    .filter(({ lastAccessTime }) => Number(lastAccessTime?.seconds ?? 0) * 1000 > now - MAX_POLLER_AGE_MS)
    .flatMap(({ identity }) => (identity?.includes(formatJournalTag()) ? [identity] : []));
  if (identities.length === 0 || identities.some((identity) => identity.endsWith(formatJournalTag(journal.id)))) return;
  const message = `The workers on task queue "${taskQueue}" use another journal than ${journal.name}. Give both the same LONGTURN_STORE.`;
  throw new LongturnError('wrong_journal', message);
}
