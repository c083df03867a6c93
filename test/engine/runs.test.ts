import { deferredResults, fault, reply, serverToolUse, text, toolUse } from 'longturn/testing';
import { sleepTool } from 'longturn/tools';
import { startTemporal } from 'longturn/worker';
import { afterAll, expect, test } from 'vitest';
import {
  expectEachToExtendTheLast,
  getNoteInputs,
  note,
  pay,
  retryAndWait,
  summarizeMessages,
  webSearch,
} from '../support/conversations.js';
import { connectTemporal, shareHarness, waitForWaitingCalls, waitUntil } from '../support/harness.js';
import { fetchHistories, SHORT_HISTORIES, waitUntilClosed } from '../support/temporal.js';

const FAST_DELETE_CONFIG = {
  'history.transferProcessorEnsureCloseBeforeDelete': false,
  'history.visibilityProcessorEnsureCloseBeforeDelete': false,
};
const server = await startTemporal({ dynamicConfig: { ...SHORT_HISTORIES, ...FAST_DELETE_CONFIG } });
afterAll(() => server.stop());
const { createScenario } = shareHarness({ tools: [note, pay, webSearch, sleepTool()], address: server.address });

/** Sends messages, each of which adds to the history, until the conversation is on a new run. */
async function forceContinueAsNew(chat) {
  const client = await connectTemporal(server.address);
  const getRunId = async () => (await client.workflow.getHandle(chat.id).describe()).runId;
  const firstRunId = await getRunId();
  const sentMessages = [];
  await waitUntil(async () => {
    sentMessages.push(`Message ${sentMessages.length}`);
    await chat.send(sentMessages.at(-1));
    return getRunId();
  }).not.toBe(firstRunId);
  return sentMessages;
}

test('a long turn continues as new between its steps, with a server call deferred across each', async () => {
  const createStep = (n) => [deferredResults(), serverToolUse('web_search'), toolUse('note', { n })];
  const pause = reply([deferredResults(), serverToolUse('web_search')], { stop_reason: 'pause_turn' });
  const steps = [0, 1, 2, 3, 4, 5];
  const { chat, ask, getRequestBodies } = createScenario([
    ...steps.flatMap((n) => [createStep(n), pause]),
    [deferredResults(), text('Done.')],
  ]);
  expect(await ask()).toMatchObject({ status: 'completed', text: 'Done.' });
  expect((await fetchHistories(await connectTemporal(server.address), chat.id)).length).toBeGreaterThan(2);
  expect([getRequestBodies().length, getNoteInputs(chat)]).toEqual([13, steps.map((n) => ({ n }))]);
  expectEachToExtendTheLast(getRequestBodies());
});

test('a workflow continues as new with approvals pending, messages queued and a server call deferred', async () => {
  const { chat, send, getRequestBodies } = createScenario([
    [serverToolUse('web_search'), toolUse('pay'), toolUse('note'), toolUse('pay')],
    [deferredResults(), toolUse('note')],
    'Done.',
  ]);
  const turn = await send();
  const waitingCalls = await waitForWaitingCalls(chat, 2);
  const messages = await forceContinueAsNew(chat);
  expect(await chat.status()).toMatchObject({ waiting: waitingCalls, deferred: [{ tool: 'web_search' }] });
  await chat.approve(waitingCalls[0]);
  await chat.deny(waitingCalls[1]);

  expect((await turn.result()).text).toBe('Done.');
  expect(summarizeMessages(getRequestBodies()[1].messages).at(-1)).toBe('user: tool_result,tool_result,tool_result');
  expect(
    getRequestBodies()[2]
      .messages.slice(5)
      .map(({ content }) => content[0].text),
  ).toEqual(messages);
  expect(getNoteInputs(chat)).toHaveLength(2);
});

test('a sleep, a time limit and a scheduled message keep their timers after continue-as-new', async () => {
  const { chat, send } = createScenario([[toolUse('sleep', { seconds: 3600 })]]);
  await send(undefined, { limits: { duration: '2h' } });
  await waitForWaitingCalls(chat);
  const { sleepingUntil, deadline } = await chat.status();
  const handle = (await connectTemporal(server.address)).workflow.getHandle(chat.id);
  const { runId } = await handle.describe();
  await waitUntil(async () => {
    await send('Later', { deliverAt: Date.now() + 3 * 3_600_000 }).then(() => chat.retry());
    return (await handle.describe()).runId;
  }).not.toBe(runId);
  const getTimerHours = async () =>
    (await handle.fetchHistory()).events.flatMap(({ timerStartedEventAttributes: timer }) =>
      timer ? Math.round(Number(timer.startToFireTimeout.seconds) / 3600) : [],
    );
  await waitUntil(getTimerHours).toEqual(expect.arrayContaining([1, 2]));
  expect(await chat.status()).toMatchObject({
    sleepingUntil,
    deadline,
    scheduled: expect.arrayContaining([expect.anything()]),
  });
  await chat.delete();
});

test('an interrupt reaches the new run, and a stale interrupt does not stop it', async () => {
  const { chat, send, ask } = createScenario([[toolUse('pay')], [toolUse('pay')], 'Done.']);
  await send();
  await waitForWaitingCalls(chat);
  await forceContinueAsNew(chat);
  await chat.interrupt();
  const result = ask('Again');
  const [call] = await waitForWaitingCalls(chat);
  await forceContinueAsNew(chat);
  await chat.approve(call);
  expect((await result).text).toBe('Done.');
});

test('a retry and a new message both work after Temporal has deleted the workflow run', async () => {
  const client = await connectTemporal(server.address);
  const { chat, ask, getRequestBodies } = createScenario([
    [toolUse('note')],
    fault.status(401),
    'Done.',
    'Welcome back.',
  ]);
  const describeWorkflow = () => client.workflow.getHandle(chat.id).describe();
  const deleteWorkflow = async () => {
    await waitUntilClosed(client, chat);
    const { workflowExecutionTimeout, workflowRunTimeout } = (await describeWorkflow()).raw.executionConfig;
    expect([workflowExecutionTimeout, workflowRunTimeout].map((limit) => Number(limit?.seconds ?? 0))).toEqual([0, 0]);
    await client.workflowService.deleteWorkflowExecution({
      namespace: 'default',
      workflowExecution: { workflowId: chat.id },
    });
    await waitUntil(() => describeWorkflow().catch(({ name }) => name)).toBe('WorkflowNotFoundError');
  };
  await ask();
  await deleteWorkflow();
  expect((await retryAndWait(chat)).text).toBe('Done.');
  await deleteWorkflow();
  expect((await ask('I am back')).text).toBe('Welcome back.');
  expect([getRequestBodies().at(-1).messages.length, getNoteInputs(chat).length]).toEqual([5, 1]);
});
