// The parts of a definition that depend on a conversation's context: `system`, and the tools that have `isEnabled`.
import type { BetaToolUnion } from '@anthropic-ai/sdk/resources/beta';
import { getErrorMessage } from '../protocol/errors.js';
import { getToolKey, type Definition, type DeployedDefinition } from '../protocol/messages/definition.js';
import { addRequiredBetas } from './betas.js';
import type { Agent, Context, ContextFunction } from './types.js';

export function dependsOnContext({ getSystem, toolConditions }: Agent): boolean {
  return getSystem !== undefined || toolConditions.size > 0;
}

/** The definition that a worker publishes. The source of a `system` function lets a batch job detect a changed prompt. */
export function toDeployedDefinition(agent: Agent): DeployedDefinition {
  const { definition, getSystem } = agent;
  if (!dependsOnContext(agent)) return definition;
  return { ...definition, system: getSystem?.toString() ?? definition.system, dependsOnContext: true };
}

/** Parses `context` with the schema of `owner`, and calls `callback`. Each error that it throws starts with `name`. */
export async function callWithContext<Result>(
  name: string,
  { parseContext }: { parseContext?(context: unknown): unknown },
  callback: ContextFunction<unknown, Result>,
  context: Context,
): Promise<Result> {
  let problem = 'was not called, since the context does not fit its schema';
  try {
    const parsedContext = parseContext ? await parseContext(context) : context;
    problem = 'threw an error';
    return await callback({ context: parsedContext });
  } catch (error) {
    throw new Error(`${name} ${problem}: ${getErrorMessage(error)}`, { cause: error });
  }
}

export function findToolCondition(
  { tools, toolConditions }: Agent,
  key: string,
): ContextFunction<unknown, boolean> | undefined {
  return tools.get(key)?.isEnabled ?? toolConditions.get(key);
}

/** Whether the tool `key` is enabled for `context`. Throws if its `isEnabled` does, or returns a truthy non-boolean. */
export async function isToolEnabled(agent: Agent, key: string, context: Context): Promise<boolean> {
  const isEnabled = findToolCondition(agent, key);
  if (!isEnabled) return true;
  const name = `The \`isEnabled\` of tool "${key}"`;
  const parseContext = agent.tools.get(key)?.parseContext ?? agent.parseContext;
  const result: unknown = await callWithContext(name, { parseContext }, isEnabled, context);
  if (result && result !== true) throw new Error(`${name} must return true or false; got type ${typeof result}.`);
  return Boolean(result);
}

/** Returns `base` with the agent's context functions evaluated. Its other parts are unchanged, even if they were redeployed. */
export async function resolveDefinition(agent: Agent, context: Context, base = agent.definition): Promise<Definition> {
  const [system, tools] = await Promise.all([resolveSystem(agent, context, base), resolveTools(agent, context, base)]);
  const toolKeys = new Set(tools.map(getToolKey));
  // The API rejects an MCP server without its toolset, and a `tool_choice` that names no tool of the request.
  const isConditional = ({ name }: { name: string }) => agent.toolConditions.has(`mcp:${name}`);
  const servers = [
    ...(base.mcp_servers ?? []).filter((server) => !isConditional(server)),
    ...(agent.definition.mcp_servers ?? []).filter((item) => isConditional(item) && toolKeys.has(`mcp:${item.name}`)),
  ];
  const toolChoice = base.tool_choice ?? agent.definition.tool_choice;
  const canChoose = toolChoice?.type === 'tool' ? toolKeys.has(toolChoice.name) : tools.length > 0;
  const definition = addRequiredBetas({
    ...base,
    system,
    tools: tools.length > 0 ? tools : undefined,
    mcp_servers: servers.length > 0 ? servers : undefined,
    tool_choice: canChoose ? toolChoice : undefined,
  });
  return JSON.parse(JSON.stringify(definition)) as Definition;
}

async function resolveSystem(agent: Agent, context: Context, base: Definition): Promise<Definition['system']> {
  if (!agent.getSystem) return base.system;
  const name = `The \`system\` of agent "${agent.name}"`;
  const system = await callWithContext(name, agent, agent.getSystem, context);
  if (typeof system === 'string' || (Array.isArray(system) && system.every((block) => block?.type === 'text')))
    return system;
  const actual = system == null ? String(system) : `type ${typeof system}`;
  throw new Error(`${name} must return a string or an array of text blocks; got ${actual}.`);
}

async function resolveTools(agent: Agent, context: Context, base: Definition): Promise<BetaToolUnion[]> {
  const keys = [...agent.toolConditions.keys()];
  const results = await Promise.all(keys.map((key) => isToolEnabled(agent, key, context)));
  const isEnabledByKey = new Map(keys.map((key, index) => [key, results[index]]));
  const keptTools = (base.tools ?? []).filter((tool) => isEnabledByKey.get(getToolKey(tool)) !== false);
  const keptKeys = new Set(keptTools.map(getToolKey));
  const deployedTools = agent.definition.tools ?? [];
  const addedTools = deployedTools.filter(
    (tool) => isEnabledByKey.get(getToolKey(tool)) && !keptKeys.has(getToolKey(tool)),
  );
  if (addedTools.length === 0) return keptTools;
  // The deployed order lets conversations with the same tools share a prompt cache entry.
  const indexes = new Map(deployedTools.map((tool, index) => [getToolKey(tool), index]));
  const getIndex = (tool: BetaToolUnion) => indexes.get(getToolKey(tool)) ?? indexes.size;
  return [...keptTools, ...addedTools].sort((a, b) => getIndex(a) - getIndex(b));
}
