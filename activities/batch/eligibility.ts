import type { Agent } from '../../agent/types.js';
import { getCallKind, isCalledFromCode, getToolKey } from '../../protocol/messages/definition.js';
import { publishEligibility } from '../../store/batches/jobs.js';
import type { Runtime } from '../runtime.js';

const DIRECT_MODE_HINT = 'Run it without batches (--direct, or no `batch: true`).';

/** The agent and all its sub-agents, which inherit its mode and its budget. */
export function listAgentTree(agent: Agent): Agent[] {
  const agents = new Set([agent]);
  for (const { tools } of agents)
    for (const { job } of tools.values()) if (job && 'agent' in job) agents.add(job.agent);
  return [...agents];
}

/** Returns the reason why `agent` cannot run in batches, or undefined if it can. */
export function checkEligibility({ anthropic }: Pick<Runtime, 'anthropic'>, agent: Agent): string | undefined {
  const clientProblem = `The worker's client has no Message Batches API. ${DIRECT_MODE_HINT}`;
  return findAgentProblem(agent) ?? (anthropic.beta.messages.batches ? undefined : clientProblem);
}

function findAgentProblem(agent: Agent): string | undefined {
  for (const { name, zeroDataRetention, definition } of listAgentTree(agent)) {
    if (zeroDataRetention)
      return `Agent "${name}" has zeroDataRetention, and batches are kept for 29 days. ${DIRECT_MODE_HINT}`;
    if (definition.tools?.some(({ type }) => type?.startsWith('wait_'))) {
      return `Agent "${name}" has a background tool, which batches do not support. ${DIRECT_MODE_HINT}`;
    }
    const codeTool = definition.tools?.find((tool) => getCallKind(tool) !== 'server' && isCalledFromCode(tool));
    if (codeTool)
      return `Agent "${name}" lets code execution call "${getToolKey(codeTool)}", and the code would time out after about four minutes, before the next batch. ${DIRECT_MODE_HINT}`;
  }
  return undefined;
}

/** Stores each agent's eligibility, so that a client can reject an input file instead of failing each row. */
export async function publishAgentEligibility(runtime: Runtime, taskQueue: string): Promise<void> {
  for (const agent of runtime.agents.values()) {
    const eligibility = { refusal: runtime.resolveClient ? findAgentProblem(agent) : checkEligibility(runtime, agent) };
    await publishEligibility(runtime.journal, taskQueue, agent.name, eligibility);
  }
}
