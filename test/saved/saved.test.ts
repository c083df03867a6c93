import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { bundleWorkflowCode, DefaultLogger, Worker } from '@temporalio/worker';
import Database from 'better-sqlite3';
import { defineAgent, defineTool } from 'longturn';
import { startStandIn } from 'longturn/testing';
import { beforeAll, describe, expect, inject, onTestFinished, test } from 'vitest';
import { addUsage, createEmptyUsage } from '../../protocol/usage.js';
import { waitForLastTurn } from '../support/conversations.js';
import { collectAll, connectTemporal, setUpHarness, waitUntil } from '../support/harness.js';
import { createDatabase, runQuery } from '../support/postgres.js';
import * as upgradeAgent from '../upgrade/processes/agent.js';
import { completeConversations, createScript, FIRST_REPLIES, listRequests } from '../upgrade/scenarios.js';
import { readFixture, readHistories } from './fixture-files.js';
import { agent, scenarios, script, TASK_QUEUE } from './scenarios.js';

describe('saved histories', () => {
  let workflowBundle;
  beforeAll(async () => {
    // Longturn's workflows, and the workflow that calls `runAgent`.
    const workflowsPath = fileURLToPath(new URL('../upgrade/processes/workflows.js', import.meta.url));
    workflowBundle = await bundleWorkflowCode({ workflowsPath, logger: new DefaultLogger('ERROR') });
  });

  async function replayHistories(histories) {
    const results = await collectAll(Worker.runReplayHistories({ workflowBundle }, histories));
    return results.map(({ workflowId, error }) => [workflowId, error?.name]);
  }

  test.each([
    ['histories', Object.keys(scenarios)],
    ['in-flight-1/histories', ['approval', 'streaming', 'running-tool', 'sub-agent', 'batch', 'caller']],
  ])('every history in %s replays', async (directory, expectedIds) => {
    const histories = readHistories(directory);
    expect(histories.map(({ workflowId }) => workflowId)).toEqual(expect.arrayContaining(expectedIds));
    expect(await replayHistories(histories)).toEqual(histories.map(({ workflowId }) => [workflowId, undefined]));
  });

  test('a history with a different activity type fails to replay', async () => {
    const history = JSON.parse(readFixture('histories/failed-turn.json').replace('longturnRunTool', 'removed'));
    const results = await replayHistories([{ workflowId: 'changed', history }]);
    expect(results).toEqual([['changed', 'DeterminismViolationError']]);
  });
});

async function loadIntoSqlite(sql) {
  const directory = mkdtempSync(join(tmpdir(), 'longturn-saved-'));
  onTestFinished(() => rmSync(directory, { recursive: true, force: true }));
  const store = join(directory, 'journal.db');
  new Database(store).exec(`begin; ${sql} commit;`).close();
  return store;
}

async function loadIntoPostgres(sql) {
  const store = await createDatabase(inject('postgresUrl'));
  await runQuery(store, sql);
  return store;
}

// Each test starts its own Temporal server (`address: undefined`), since both databases have the same workflow ids.
describe.each([
  ['SQLite', loadIntoSqlite],
  ['PostgreSQL', loadIntoPostgres],
])('a format 1 journal on %s', (_name, loadJournal) => {
  test('is readable, and its waiting conversation completes under a changed agent', async () => {
    const store = await loadJournal(readFixture('journal-1.sql'));
    const tools = ['added', 'pay'].map((name) => defineTool({ name, approval: true, run: () => 'by the new code' }));
    const agents = [defineAgent({ name: agent.name, model: 'claude-sonnet-5-5', system: 'A later prompt.', tools })];
    const worker = { taskQueue: TASK_QUEUE };
    const { longturn, api } = await setUpHarness({ agents, script, store, address: undefined, worker });

    const idsByStatus = {};
    for (const { id, parent } of await longturn.list({ context: { tenant: 'acme' } })) {
      const chat = longturn.conversation(id);
      const [{ status, messages }, events, { entries }] = await Promise.all([
        chat.show(),
        collectAll(chat.history()),
        chat.export(),
      ]);
      expect(messages[0].content[0].text).toBeOneOf(Object.keys(scenarios));
      expect(Math.min(events.length, entries.length)).toBeGreaterThan(2);
      (idsByStatus[status] ??= []).push(parent ?? id);
    }
    expect(idsByStatus).toMatchObject({ failed: ['failed-turn'], waiting: ['left-waiting'] });
    expect([idsByStatus.stopped.length, idsByStatus.completed.length]).toEqual([2, 9]);
    const groups = await longturn.listFailureGroups();
    expect(groups).toMatchObject([{ kind: 'authentication', count: 1, openCount: 1, builds: [] }]);
    expect(await longturn.list({ failureGroup: groups[0].id })).toMatchObject([{ id: 'failed-turn' }]);
    expect((await longturn.conversation('forked').show()).messages).toEqual(
      (await longturn.conversation('pause-and-mixed-turn').show()).messages,
    );

    const topLevel = (await longturn.list()).filter(({ parent }) => parent === null);
    const expectedUsage = topLevel.reduce((sum, { usage }) => addUsage(sum, usage), createEmptyUsage());
    expect((await longturn.getUsage({ groupBy: 'model' })).total).toMatchObject(expectedUsage);

    const [call] = await longturn.approvals();
    const chat = longturn.conversation(call.conversation);
    await chat.approve(call);
    expect(await waitForLastTurn(chat)).toMatchObject({ status: 'completed', text: 'Done.' });
    expect(api.requests).toMatchObject([
      { body: { model: 'claude-opus-5-5', system: 'The prompt of the first release.' } },
    ]);
    expect(api.requests[0].body.messages[2].content).toMatchObject([{ content: 'ok' }, { content: 'by the new code' }]);
  });

  test('completes its open turns and Message Batches, and delivers its pending notifications', async () => {
    await using api = await startStandIn({ script: createScript() });
    let sql = readFixture('in-flight-1/journal.sql');
    for (const { id: recordedId, ...params } of JSON.parse(readFixture('in-flight-1/batches.json')))
      sql = sql.replace(recordedId, (await api.client().beta.messages.batches.create(params)).id);
    const toolNames = [];
    const events = [];
    const { longturn, settings, startWorker, stopWorkers } = await setUpHarness({
      agents: [upgradeAgent.createAgent((line) => toolNames.push(line.split(' ')[1]))],
      store: await loadJournal(sql),
      address: undefined,
      worker: false,
    });
    // No worker polls this workflow's task queue. It only records the signal to the `runAgent` caller.
    const workflowId = /longturn-turn\/[\w-]+/.exec(sql)[0];
    const temporal = await connectTemporal(settings.address);
    const caller = await temporal.workflow.start('longturnTurn', { workflowId, taskQueue: 'unpolled' });
    const onEvent = ({ conversation, type }) => void events.push(`${conversation} ${type}`);
    await startWorker({ taskQueue: upgradeAgent.TASK_QUEUE, anthropic: api.client(), onEvent });

    await completeConversations(longturn, 60_000);
    const isSignal = (event) => event.workflowExecutionSignaledEventAttributes;
    await waitUntil(async () => (await caller.fetchHistory()).events.some(isSignal)).toBe(true);
    await waitUntil(() => events).toEqual(expect.arrayContaining(['approval approval', 'completed end']));
    await stopWorkers();
    // The only first steps are those of the Message Batch that this test created.
    const finalSteps = Object.keys(FIRST_REPLIES).flatMap((name) => (name === 'completed' ? [] : `${name} 2`));
    expect(listRequests(api)).toEqual(['batch 1', 'batch-row 1', ...finalSteps].sort());
    expect(toolNames.sort()).toEqual(['download', 'note', 'note', 'pay', 'pay']);
  });
});
