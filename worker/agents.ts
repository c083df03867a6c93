import Anthropic from '@anthropic-ai/sdk';
import pTimeout from 'p-timeout';
import type { ModelClient } from '../activities/runtime.js';
import { toDefinitionError } from '../agent/schema.js';
import { isAgent, type Agent, type Tool } from '../agent/types.js';
import { LongturnError } from '../protocol/errors.js';

export const CLOSE_TIMEOUT_MS = 5000;

/** The agents and all their sub-agents, by name. */
export function collectAgents(rootAgents: readonly Agent[]): Map<string, Agent> {
  if (!Array.isArray(rootAgents) || rootAgents.length === 0 || !rootAgents.every(isAgent)) {
    throw toDefinitionError('`agents` must be an array of one or more agents from defineAgent().');
  }
  const agents = new Map<string, Agent>();
  const addAgent = (agent: Agent) => {
    if (agents.get(agent.name) === agent) return;
    if (agents.has(agent.name)) throw toDefinitionError(`Two agents are named "${agent.name}". Rename one.`);
    agents.set(agent.name, agent);
    for (const { job } of agent.tools.values()) if (job && 'agent' in job) addAgent(job.agent);
  };
  rootAgents.forEach(addAgent);
  return agents;
}

/** Calls each tool's `close`. Ignores its errors, and waits for at most `CLOSE_TIMEOUT_MS`. */
export async function closeTools(tools: Iterable<Tool>): Promise<void> {
  const closed = Promise.allSettled([...tools].map(async (tool) => tool.close?.()));
  await pTimeout(closed, { milliseconds: CLOSE_TIMEOUT_MS, message: false });
}

/** Creates a client from the environment. Credentials are optional if `taskQueue` is a tool's dedicated queue. */
export async function createDefaultClient(agents: Map<string, Agent>, taskQueue?: string): Promise<ModelClient> {
  const anthropic = new Anthropic();
  if (!/^https?:\/\//i.test(anthropic.baseURL) || !URL.canParse(anthropic.baseURL)) {
    const message = 'ANTHROPIC_BASE_URL is not an http:// or https:// URL. Correct it, or unset it.';
    throw new LongturnError('invalid_input', message);
  }
  const servesTools = [...agents.values()].some(({ tools }) =>
    [...tools.values()].some((tool) => taskQueue && tool.taskQueue === taskQueue),
  );
  if (anthropic.apiKey || anthropic.authToken || servesTools) return anthropic;
  // Building a request resolves the SDK's other sources of credentials, such as profiles.
  await anthropic.buildRequest({ method: 'post', path: '/v1/messages' }).catch((cause: unknown) => {
    throw new LongturnError(
      'no_api_key',
      'There is no Anthropic API key. Set ANTHROPIC_API_KEY, or pass a client as `anthropic`.',
      { cause },
    );
  });
  return anthropic;
}
