import { once } from 'node:events';
import { createServer } from 'node:net';
import { defineAgent } from 'longturn';
import { connect } from 'longturn/client';
import { createWorker } from 'longturn/worker';
import { expect, onTestFinished, test } from 'vitest';
import { configureWorkflows } from '../../worker/bundle.js';
import { retryAndWait } from '../support/conversations.js';
import { connectTemporal, createId, MODEL, setUpHarness, waitUntil } from '../support/harness.js';

const script = () => 'Hello.';
const matchError = (code, messageFragment) => ({ code, message: expect.stringContaining(messageFragment) });

async function connectClient(settings) {
  const longturn = await connect(settings);
  onTestFinished(() => longturn.close());
  return longturn;
}

test('rejects an undeliverable message without writing to the journal', async () => {
  const { longturn, settings, ask } = await setUpHarness({ script });
  const send = (options, message = 'Hi', id = createId()) => longturn.conversation(id, options).send(message);
  await expect(send({ agent: 'nobody' })).rejects.toMatchObject(matchError('unknown_agent', 'Use one of: agent'));
  await expect(send({})).rejects.toMatchObject(matchError('unknown_conversation', 'name an agent'));
  await expect(send({ agent: 'agent' }, ' \n')).rejects.toMatchObject(matchError('invalid_input', 'blank'));
  for (const priority of [{ priorityKey: -1 }, { priorityKey: 1.5 }, { fairnessKey: 'k'.repeat(65) }])
    await expect(send({ agent: 'agent', priority })).rejects.toMatchObject(matchError('invalid_input', 'priority'));

  const workflowId = createId('order');
  const userWorkflow = await (
    await connectTemporal()
  ).workflow.start('ship', { workflowId, taskQueue: createId('own') });
  await expect(send({ agent: 'agent' }, 'Hi', workflowId)).rejects.toMatchObject(matchError('conflict', 'by ship'));
  expect(await longturn.count()).toBe(0);

  const { id } = await ask();
  await expect(longturn.conversation(id).fork({ id: workflowId })).rejects.toMatchObject(
    matchError('conflict', 'by ship'),
  );
  await userWorkflow.terminate();
  const otherJournalClient = await connectClient({ ...settings, store: `${settings.store}-other` });
  const sendAttempt = otherJournalClient.conversation(createId(), { agent: 'agent' }).send('Hi');
  await expect(sendAttempt).rejects.toMatchObject(matchError('wrong_journal', 'LONGTURN_STORE'));
  expect(await otherJournalClient.count()).toBe(0);
});

test('a message stays queued until a worker on the same journal starts', async () => {
  const { api, chat, settings, startWorker, stopWorkers } = await setUpHarness({ script, worker: false });
  const turn = await chat.send('Hi');
  await expect(chat.checkWorker()).rejects.toMatchObject(matchError('no_worker', 'longturn worker'));

  const store = `${settings.store}-other`;
  await startWorker({ store });
  const workflow = (await connectTemporal()).workflow.getHandle(chat.id);
  await waitUntil(async () => (await workflow.describe()).raw.pendingActivities[0]?.lastFailure?.message).toBe(
    'wrong_journal',
  );
  await expect(chat.checkWorker()).rejects.toMatchObject({ code: 'wrong_journal' });
  const sameIdConversation = (await connectClient({ ...settings, store })).conversation(chat.id, { agent: 'agent' });
  await expect(sameIdConversation.send('Hi')).rejects.toMatchObject(matchError('conflict', 'another journal'));
  expect(api.requests).toEqual([]);

  await stopWorkers();
  await startWorker();
  expect((await turn.result()).text).toBe('Hello.');
});

test('a turn fails if its agent is not deployed, and a retry succeeds after deployment', async () => {
  const { chat, startWorker, stopWorkers } = await setUpHarness({ script, worker: false });
  const turn = await chat.send('Hi');
  await startWorker({ agents: [defineAgent({ name: 'other', model: MODEL })], retry: { maximumAttempts: 1 } });
  expect(await turn.result()).toMatchObject({ status: 'failed', error: { kind: 'unknown_agent' } });
  await stopWorkers();
  await startWorker();
  expect((await retryAndWait(chat)).text).toBe('Hello.');
});

test('a worker with no key does not start, and one with a wrong key fails the turn', async () => {
  const { api, agents, settings, ask, startWorker } = await setUpHarness({ script, worker: false });
  await expect(createWorker({ ...settings, agents })).rejects.toMatchObject(
    matchError('no_api_key', 'ANTHROPIC_API_KEY'),
  );
  await startWorker({ anthropic: api.client({ apiKey: 'revoked' }) });
  expect(await ask()).toMatchObject({ status: 'failed', error: { kind: 'authentication', status: 401 } });
});

test('worker startup times out if Temporal accepts the connection but never responds', async () => {
  const sockets = [];
  const unresponsiveServer = createServer((socket) => sockets.push(socket)).listen(0, '127.0.0.1');
  await once(unresponsiveServer, 'listening');
  onTestFinished(() => (sockets.forEach((socket) => socket.destroy()), void unresponsiveServer.close()));
  const { startWorker } = await setUpHarness({ script, worker: false });
  const startAttempt = startWorker({ address: `127.0.0.1:${unresponsiveServer.address().port}` });
  await expect(startAttempt).rejects.toMatchObject(matchError('temporal_unreachable', 'timed out after 15 s'));
});

test('when Temporal is unreachable, reads succeed and send() throws temporal_unreachable', async () => {
  const resettingServer = createServer((socket) => socket.destroy()).listen(0, '127.0.0.1');
  await once(resettingServer, 'listening');
  onTestFinished(() => void resettingServer.close());
  const address = `127.0.0.1:${resettingServer.address().port}`;
  const { chat, ask, settings, startWorker } = await setUpHarness({ script });
  await ask();

  const disconnectedChat = (await connectClient({ ...settings, address })).conversation(chat.id);
  await expect(disconnectedChat.send('More')).rejects.toMatchObject(matchError('temporal_unreachable', address));
  await expect(startWorker({ address })).rejects.toMatchObject(matchError('temporal_unreachable', address));
  expect(await disconnectedChat.status()).toMatchObject({ status: 'completed', text: 'Hello.', queued: [] });
});

test("a worker with only Longturn's workflows has no deadlock timeout, which a paused process would reach", async () => {
  const { ask, startWorker } = await setUpHarness({ script, worker: false });
  expect((await startWorker()).temporal.options.isolateExecutionTimeoutMs).toBe(2 ** 32 - 1);
  expect((await ask()).text).toBe('Hello.');
});

test('options that need a new bundle do not restore the deadlock timeout', async () => {
  expect(await configureWorkflows({ bundlerOptions: {} })).toEqual({
    workflowsPath: expect.any(String),
    isolateExecutionTimeout: 2 ** 32 - 1,
  });
});
