import assert from 'node:assert';
import { setTimeout as sleep } from 'node:timers/promises';
import { startStandIn, toolUse } from 'longturn/testing';
import { openJournal } from '../../store/journal.js';
import { formatMb, formatMs, getNow, printResult, runInParallel, timeTask } from './measure.js';
import type { Scenario } from './scenario.js';

const SLEEP_SECONDS = 8 * 3600;
/** Lets the last workflow tasks, and the garbage collection that follows a busy period, finish. */
const SETTLE_MS = 15_000;
const SAMPLE_MS = 30_000;

/** Compares the CPU time of a worker with no conversations and of the same worker with many that sleep. */
export const benchmarkSleepingConversations: Scenario = async (ctx, scale) => {
  const { longturn } = ctx;
  const script = [[toolUse('sleep', { seconds: SLEEP_SECONDS })], 'Awake.'];
  const api = await startStandIn({ apiKey: 'benchmark', keepRequests: false, script });
  ctx.addCleanup(() => api.close());
  const worker = await ctx.startWorker(api);
  async function printIdleUsage(label: string) {
    await sleep(SETTLE_MS);
    const before = await worker.call('getResourceUsage', null);
    await sleep(SAMPLE_MS);
    const { cpuMs, rss } = await worker.call('getResourceUsage', null);
    const cpuPercent = (100 * (cpuMs - before.cpuMs)) / SAMPLE_MS;
    printResult(`worker CPU and memory ${label}`, `${cpuPercent.toFixed(1)}% of a core; ${formatMb(rss)}`);
  }
  await printIdleUsage('with no conversation');

  const count = Math.ceil(10_000 * scale);
  const getChat = (index: number) => longturn.conversation(ctx.createId(index), { agent: 'sleeper' });
  const startedAt = getNow();
  await runInParallel(count, 20, async (index) => {
    for await (const { type } of (await getChat(index).send(`Sleep ${index}`)).events()) if (type === 'waiting') break;
  });
  assert.equal(await longturn.count({ status: 'waiting' }), count);
  printResult(`${count} conversations brought to a sleep`, formatMs(getNow() - startedAt));
  await printIdleUsage('while they sleep');

  const journal = await openJournal({ ...ctx.settings, encryptionKeys: '' });
  const dueRows = journal.db.selectFrom('longturn_conversations').select('id');
  const dueCount = (await dueRows.where('check_at', '<', journal.getTimeSql(7 * 3_600_000)).execute()).length;
  await journal.close();
  printResult('conversations that the sweeper checks in the next 7 hours', String(dueCount));
  await timeTask(
    'wake the oldest, to the end of its turn',
    async () => (await getChat(0).send('Wake up.')).result(),
    1,
  );
};
