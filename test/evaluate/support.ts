import { defineAgent, defineTool } from 'longturn';
import { evaluateAgent, startStandIn, toolUse } from 'longturn/testing';
import { expect, onTestFinished } from 'vitest';
import { z } from 'zod';
import { MODEL } from '../support/harness.js';

export const lookUp = toolUse('look_up', { order: '17', fields: { a: 1, b: 2 } });
export const refund = toolUse('refund', { cents: 900 });
export const REFUND_SCRIPT = [[lookUp], [refund], 'Refunded 900 cents.'];

/** `executions` receives the name of each tool that runs. */
export function createShopAgent({ executions = [], tools = [], ...spec } = {}) {
  const createTool = (name, result, options) =>
    defineTool({ name, ...options, run: () => (executions.push(name), result) });
  return defineAgent({
    name: 'shop',
    model: MODEL,
    tools: [
      createTool('look_up', { cents: 900 }, { readOnly: true }),
      createTool('refund', 'Sent.', { input: z.object({ cents: z.number() }) }),
      createTool('sql', 'One row.', { readOnly: ({ query }) => query.startsWith('select') }),
      ...tools,
    ],
    ...spec,
  });
}

/** Starts a mock API for one test, and returns a function that runs an evaluation against it. */
export async function setUpEvaluation(script, apiOptions) {
  const api = await startStandIn({ script, ...apiOptions });
  onTestFinished(async () => {
    await api.close();
    expect(api.rejections).toEqual([]);
  });
  const evaluate = (options) => evaluateAgent({ agent: createShopAgent(), anthropic: api.client(), ...options });
  return { api, evaluate };
}

/** Evaluates one case with `script`, and returns its result with the mock API. */
export async function evaluateCase(cases, script, options) {
  const { api, evaluate } = await setUpEvaluation(script);
  return { ...(await evaluate({ cases, ...options })).cases[0], api };
}
