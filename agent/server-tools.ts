import { domainToASCII } from 'node:url';
import type { BetaToolUnion } from '@anthropic-ai/sdk/resources/beta';
import { getErrorMessage } from '../protocol/errors.js';
import {
  canFilterInCode,
  isCalledFromCode,
  getToolKey,
  type Definition,
  disableDynamicFiltering,
} from '../protocol/messages/definition.js';
import { toDefinitionError } from './schema.js';
import type { Tool } from './types.js';

/** Anthropic retains requests to Fable and Mythos for 30 days under every agreement. */
const DATA_RETENTION_MODELS = /claude-(fable|mythos)/;

export function checkCodeExecution(tools: BetaToolUnion[]): void {
  const legacyTool = tools.find(({ type }) => type?.startsWith('code_execution_2025'));
  const webTool = tools.find((tool) => canFilterInCode(tool) && isCalledFromCode(tool));
  if (!legacyTool || !webTool) return;
  throw toDefinitionError(
    `${webTool.type} cannot filter its results in ${legacyTool.type}. Use code_execution_20260120 or later.`,
  );
}

/** Rejects `approval`, and domain filters that the API would reject later or that would never match. */
export function checkServerTool(tool: BetaToolUnion): void {
  if ('approval' in tool) {
    throw toDefinitionError(`Tool "${getToolKey(tool)}" runs on Anthropic's servers, so it cannot wait for approval.`);
  }
  // JSON would drop a function, so a misspelt `isEnabled` would enable the tool for everyone.
  const functionField = Object.entries(tool).find(([, value]) => typeof value === 'function')?.[0];
  if (functionField) {
    throw toDefinitionError(
      `Tool "${getToolKey(tool)}" has the unknown option \`${functionField}\`. Use \`isEnabled\`.`,
    );
  }
  const { allowed_domains: allowed, blocked_domains: blocked } = tool as Record<
    'allowed_domains' | 'blocked_domains',
    string[] | null | undefined
  >;
  const name = getToolKey(tool);
  if (allowed && blocked)
    throw toDefinitionError(`Tool "${name}" has both allowed_domains and blocked_domains. Keep one.`);
  const domains = allowed ?? blocked ?? [];
  if (!Array.isArray(domains))
    throw toDefinitionError(`Tool "${name}" needs its domains as an array, such as ['example.com'].`);
  if (allowed?.length === 0)
    throw toDefinitionError(`Tool "${name}" has an empty allowed_domains. Name a domain, or leave the tool out.`);
  for (const domain of domains) {
    const error = findDomainError(domain, name);
    if (error) throw toDefinitionError(`Tool "${name}" has the domain ${JSON.stringify(domain)}, ${error}`);
  }
}

function findDomainError(domain: string, toolName: string): string | undefined {
  if (typeof domain !== 'string' || !/^\S+$/.test(domain))
    return 'which is empty or contains whitespace. Give one host in each entry.';
  const scheme = /^([a-z][a-z\d+.-]*:)?\/\//i;
  if (scheme.test(domain)) return `which has a scheme. Use "${domain.replace(scheme, '').replace(/\/$/, '')}".`;
  const [host = ''] = domain.split(/[/?#]/);
  if (host.includes('*')) return 'which has * in its host. Name the domain itself: its subdomains match too.';
  if (/\P{ASCII}/u.test(host)) {
    return `which is not ASCII and may be a homograph. If you mean it, use its punycode form, "${domainToASCII(host)}".`;
  }
  if (toolName === 'web_fetch' && host !== domain) return `which has a path and so would never match. Use "${host}".`;
  return undefined;
}

const createRetentionError = (feature: string, hint: string) =>
  toDefinitionError(`${feature} is not eligible for zero data retention. ${hint}, or unset zeroDataRetention.`);

/** Throws `invalid_definition` if `definition` uses a feature or model for which Anthropic retains data. */
function checkRetention(definition: Definition): void {
  if (definition.container) throw createRetentionError('A container, with its skills and files,', 'Remove `container`');
  if (definition.mcp_servers?.length)
    throw createRetentionError('The MCP connector', 'Reach the server from the worker with mcpTools()');
  const { fallbacks, tools = [] } = definition;
  const model = [definition, ...(Array.isArray(fallbacks) ? fallbacks : []), ...tools]
    .map((part) => ('model' in part ? part.model : ''))
    .find((name) => DATA_RETENTION_MODELS.test(name));
  if (model) throw createRetentionError(`The model ${model}`, 'Choose Opus, Sonnet or Haiku');
  for (const tool of tools) {
    if (tool.type?.startsWith('code_execution')) throw createRetentionError('Code execution', `Remove ${tool.type}`);
    if (isCalledFromCode(tool))
      throw createRetentionError(
        `Calling "${getToolKey(tool)}" from code execution`,
        "Set allowed_callers: ['direct']",
      );
  }
}

/** Requires `zeroDataRetention` on each sub-agent, since it receives data from its parent. */
export function checkSubAgents(tools: Iterable<Tool>): void {
  for (const { job } of tools) {
    if (job && 'agent' in job && !job.agent.zeroDataRetention)
      throw createRetentionError(`The sub-agent "${job.agent.name}"`, 'Set zeroDataRetention on it too');
  }
}

/** Restricts the web tools to direct calls (no code execution), and throws if any other feature retains data. */
export function applyZeroDataRetention(definition: Definition): Definition {
  const tools = disableDynamicFiltering(definition.tools);
  checkRetention({ ...definition, tools });
  return { ...definition, tools };
}

/** The retention error, if any, of a definition pinned before `zeroDataRetention` or forked to another model. */
export function findRetentionError(definition: Definition): string | undefined {
  try {
    return void checkRetention(definition);
  } catch (error) {
    return `${getErrorMessage(error)} If the agent is already fixed, retry with upgrade.`;
  }
}
