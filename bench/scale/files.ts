import assert from 'node:assert';
import { mkdtemp } from 'node:fs/promises';
import { join } from 'node:path';
import { sql } from 'kysely';
import { startStandIn, toolUse } from 'longturn/testing';
import { openJournal } from '../../store/journal.js';
import { formatMb, formatMs, getPercentile, printResult, timeTask } from './measure.js';
import type { Scenario } from './scenario.js';

const FILE_BYTES = 20_000;
const FILES_PER_DIRECTORY = 100;
const EDIT_COUNT = 21;

/** A workspace of 10,000 files of random bytes, 200 MB in all. */
export const benchmarkFiles: Scenario = async (ctx, scale) => {
  const directoryCount = Math.ceil(100 * scale);
  const fileCount = directoryCount * FILES_PER_DIRECTORY;
  const api = await startStandIn({ apiKey: 'benchmark' });
  ctx.addCleanup(() => api.close());
  const journal = await openJournal({ ...ctx.settings, encryptionKeys: '' });
  ctx.addCleanup(() => journal.close());
  const startWorkerOnEmptyDisk = async () =>
    ctx.startWorker(api, { XDG_STATE_HOME: await mkdtemp(join(ctx.directory, 'disk-')) });

  /** Runs one command a step. Returns the median time from one model request to the next, and the last result. */
  async function runCommands(agent: string, commands: string[]) {
    const remaining = [...commands];
    const firstIndex = api.requests.length;
    api.script = () => (remaining.length > 0 ? [toolUse('bash', { command: remaining.shift() })] : 'Done.');
    const turn = await ctx.longturn.conversation(ctx.createId(agent), { agent }).send('Go');
    assert.equal((await turn.result()).status, 'completed');
    const requests = api.requests.slice(firstIndex);
    const stepTimes = requests.slice(1).map(({ receivedAt }, index) => receivedAt - requests[index]!.receivedAt);
    const result = JSON.stringify(requests.at(-1)!.body.messages.at(-1));
    assert.doesNotMatch(result, /is_error/);
    return { stepMs: getPercentile(stepTimes, 50), result };
  }

  async function getStoredBytes(): Promise<number> {
    const sumLengths = async (table: 'longturn_file_content' | 'longturn_file_snapshots', expression: string) =>
      Number(
        (
          await sql<{ bytes: number }>`select sum(${sql.raw(expression)}) as bytes from ${sql.table(table)}`.execute(
            journal.db,
          )
        ).rows[0]!.bytes,
      );
    return (
      (await sumLengths('longturn_file_content', 'length(data)')) +
      (await sumLengths('longturn_file_snapshots', 'length(changes) + coalesce(length(manifest), 0)'))
    );
  }

  const worker = await startWorkerOnEmptyDisk();
  const createFiles = `for d in $(seq ${directoryCount}); do mkdir $d; head -c ${FILES_PER_DIRECTORY * FILE_BYTES} /dev/urandom | split -b ${FILE_BYTES} - $d/; done`;
  const creation = await runCommands('saved', [createFiles]);
  printResult(
    `a call that creates ${fileCount} files, ${(fileCount * FILE_BYTES) / 1e6} MB`,
    formatMs(creation.stepMs),
  );

  const edits = Array<string>(EDIT_COUNT).fill(`mkdir -p 1; head -c ${FILE_BYTES} /dev/urandom >1/aa`);
  const baseline = await runCommands('unsaved', edits);
  const bytesBefore = await getStoredBytes();
  const { stepMs } = await runCommands('saved', edits);
  printResult(
    'a step that changes one file',
    `${formatMs(stepMs)}, of which saving adds ${formatMs(stepMs - baseline.stepMs)}`,
  );
  const bytesPerEdit = Math.round(((await getStoredBytes()) - bytesBefore) / EDIT_COUNT);
  printResult(`stored for that file of ${FILE_BYTES} bytes`, `${bytesPerEdit} bytes`);
  await worker.stop();

  const replacement = await startWorkerOnEmptyDisk();
  const restore = await runCommands('saved', ['true']);
  printResult('a step that restores the workspace on an empty disk', formatMs(restore.stepMs));
  printResult("that worker's peak memory", formatMb((await replacement.call('getResourceUsage', null)).peakRss));
  assert.match(
    (await runCommands('saved', ['echo "count=$(find . -type f | wc -l)."'])).result,
    RegExp(`count=${fileCount}\\.`),
  );
  await timeTask('listFiles()', () => ctx.longturn.conversation(ctx.createId('saved')).listFiles(), 1);
};
