import { Client, Connection } from '@temporalio/client';
import { defineAgent } from 'longturn';
import { startHarness } from 'longturn/testing';
import { afterEach, beforeAll, expect, inject, onTestFinished } from 'vitest';
import { createDatabase } from './postgres.js';

export const MODEL = 'claude-opus-5-5';

/**
 * Starts a harness on the shared Temporal server with one conversation, and closes it when the test ends. Unless
 * `agents` is given, defines an agent named `agent` from `tools` and `agent` (additional spec fields). The Vitest
 * project selects the database and the workflow cache size.
 */
export async function setUpHarness({ context, ...options } = {}) {
  const harness = await startTestHarness(options);
  onTestFinished(() => harness.close());
  const chat = harness.longturn.conversation(createId(), { agent: harness.agents[0], context });
  const ask = async (message = 'Go', sendOptions) => (await chat.send(message, sendOptions)).result();
  return { ...harness, chat, ask };
}

/**
 * Starts one harness for a test file. `createScenario(responses)` creates a conversation whose requests receive
 * `responses` in order. Requests are matched by the conversation id in their first message, which `send` and `ask` send
 * by default.
 */
export function shareHarness(options) {
  const scripts = new Map();
  const findChatId = ({ messages }) => /chat-[\da-f-]{13}/.exec(JSON.stringify(messages[0]))?.[0];
  const script = (request) => scripts.get(findChatId(request)).shift();
  const shared = {
    createScenario(responses, { agent = shared.agents[0].name, ...rest } = {}) {
      const chat = shared.longturn.conversation(createId(), { agent, ...rest });
      scripts.set(chat.id, [...responses]);
      const send = (message = chat.id, sendOptions) => chat.send(message, sendOptions);
      const ask = async (message, sendOptions) => (await send(message, sendOptions)).result();
      const getRequests = () => shared.api.requests.filter(({ body }) => findChatId(body) === chat.id);
      return { chat, send, ask, getRequests, getRequestBodies: () => getRequests().map(({ body }) => body) };
    },
  };
  beforeAll(async () => {
    Object.assign(shared, await startTestHarness({ ...options, script, summarize: script }));
    return () => shared.close();
  });
  afterEach(() => expect(shared.api.rejections.splice(0).map(({ rejection }) => rejection)).toEqual([]));
  return shared;
}

async function startTestHarness({ tools, agent, agents, ...options }) {
  agents ??= [defineAgent({ name: 'agent', model: MODEL, tools, ...agent })];
  const temporal = { ...(inject('uncached') && { maxCachedWorkflows: 0 }), ...options.worker?.temporal };
  const harness = await startHarness({
    agents,
    address: inject('temporalAddress'),
    store: inject('database') === 'postgres' ? await createDatabase(inject('postgresUrl')) : undefined,
    ...options,
    worker: options.worker === false ? false : { ...options.worker, temporal },
  });
  return { ...harness, agents };
}

/** Returns a unique id. Tests share one Temporal namespace, and a conversation id is also a workflow id. */
export function createId(prefix = 'chat') {
  return `${prefix}-${crypto.randomUUID().slice(0, 13)}`;
}

export async function connectTemporal(address = inject('temporalAddress')) {
  const connection = await Connection.connect({ address });
  onTestFinished(() => connection.close());
  return new Client({ connection });
}

export const waitUntil = (getValue) => expect.poll(getValue, { timeout: 120_000, interval: 20 });

/** Waits until `chat` has `count` waiting calls, and returns them. */
export async function waitForWaitingCalls(chat, count = 1) {
  await waitUntil(async () => (await chat.status()).waiting.length).toBe(count);
  return (await chat.status()).waiting;
}

export async function collectAll(events) {
  const items = [];
  for await (const event of events) items.push(event);
  return items;
}

/** Creates a one-shot latch: `open(value)` resolves the promise `opened`. */
export function createLatch() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  return { open, opened };
}
