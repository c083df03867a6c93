import { defineTool } from 'longturn';
import { toolUse } from 'longturn/testing';
import { expect, test } from 'vitest';
import { openJournal } from '../../store/journal.js';
import { readStoredText } from '../support/conversations.js';
import { collectAll, createLatch, shareHarness, waitUntil } from '../support/harness.js';

const API_KEY = 'run-state-test-credential-0123456789';
const runFunctions = new Map();
const harness = shareHarness({
  encryptionKeys: `key-1:${Buffer.alloc(32, 1).toString('base64')}`,
  tools: [
    {
      ...defineTool({
        name: 'work',
        idempotent: true,
        retry: { initialInterval: 1 },
        run: (_input, call) => runFunctions.get(call.conversation)(call),
      }),
      secrets: [API_KEY],
    },
  ],
});

async function startTool(run) {
  const scenario = harness.createScenario([[toolUse('work')], 'Done.']);
  runFunctions.set(scenario.chat.id, run);
  return { ...scenario, turn: await scenario.send() };
}

const getProgressValues = (events) => events.filter(({ type }) => type === 'progress').map(({ value }) => value);

async function countRunStates() {
  const journal = await openJournal(harness.settings);
  return (
    await journal.db
      .selectFrom('longturn_run_states')
      .select('seq')
      .execute()
      .finally(() => journal.close())
  ).length;
}

test('progress is live and throttled, and its last value is kept', async () => {
  const { open, opened } = createLatch();
  const { chat, turn } = await startTool(async ({ reportProgress }) => {
    for (let row = 1; row <= 100_000; row++) reportProgress({ row });
    await opened;
    reportProgress('finished');
  });
  const events = [];
  for await (const event of turn.events()) {
    events.push(event);
    if (event.value?.row !== 100_000) continue;
    expect((await chat.status()).progress).toMatchObject([{ tool: 'work', value: { row: 100_000 } }]);
    expect(getProgressValues(await collectAll(chat.history({ after: event.cursor })))).toEqual([{ row: 100_000 }]);
    open();
  }
  expect(getProgressValues(events).filter(({ row }) => row !== 1)).toEqual([{ row: 100_000 }, 'finished']);
  const history = await collectAll(chat.history());
  expect(history.filter(({ tool }) => tool).map(({ type }) => type)).toEqual(['call', 'progress', 'result']);
  expect([getProgressValues(history), (await chat.status()).progress]).toEqual([['finished'], []]);
  expect(await countRunStates()).toBe(0);
});

test('the next attempt gets the last checkpoint, after an error and after a deploy', async () => {
  const checkpoints = [];
  const savedLatch = createLatch();
  const { turn } = await startTool(async ({ checkpoint, saveCheckpoint, reportProgress, signal }) => {
    checkpoints.push(checkpoint);
    if (checkpoint === undefined) {
      for (const count of [1, 2, 0]) void saveCheckpoint(count);
      throw new Error('The connection was reset.');
    }
    if (checkpoint !== 0) return 'ok';
    reportProgress('private-progress');
    await saveCheckpoint('private-checkpoint');
    signal.addEventListener('abort', () => saveCheckpoint({ row: 19, key: API_KEY }));
    savedLatch.open();
    return new Promise(() => {});
  });
  await savedLatch.opened;
  expect(await readStoredText(harness.settings.store)).not.toContain('private-');
  await harness.stopWorkers();
  await harness.startWorker();
  expect((await turn.result()).status).toBe('completed');
  expect(checkpoints).toEqual([undefined, 0, { row: 19, key: '[redacted]' }]);
});

test('an invalid checkpoint is refused, and invalid progress is replaced by the reason', async () => {
  const cycle = {};
  cycle.self = cycle;
  const errors = [];
  const { chat, turn } = await startTool(async ({ saveCheckpoint, reportProgress }) => {
    for (const value of [{ ids: new Set([1]) }, [NaN], 1n, cycle, 'x'.repeat(1_000_000)])
      await saveCheckpoint(value).catch(({ message }) => errors.push(message));
    reportProgress('x'.repeat(16_000));
  });
  await turn.result();
  expect(errors).toEqual(
    ['Set', 'NaN', 'BigInt', 'circular', '1000002 bytes'].map((text) => expect.stringContaining(text)),
  );
  expect(getProgressValues(await collectAll(chat.history()))).toEqual([expect.stringContaining('16002 bytes')]);
});

test.each(['interrupt', 'delete'])('%s removes what a running call has saved', async (method) => {
  const { chat } = await startTool(async ({ saveCheckpoint }) => saveCheckpoint(1).then(() => new Promise(() => {})));
  await waitUntil(countRunStates).toBe(1);
  await chat[method]();
  expect(await countRunStates()).toBe(0);
});
