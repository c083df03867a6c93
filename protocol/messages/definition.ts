import type { BetaToolUnion } from '@anthropic-ai/sdk/resources/beta';
import type { MessageCreateParamsBase } from '@anthropic-ai/sdk/resources/beta/messages/messages';
import { isContainerCall, type ServerCall } from './blocks.js';

/** An agent's request parameters, without messages and credentials. */
export type Definition = Omit<MessageCreateParamsBase, 'messages' | 'stream'>;

/** What a worker publishes. If `dependsOnContext` is set, only a worker can derive the definition to pin from it. */
export type DeployedDefinition = Definition & { dependsOnContext?: true };

export type CallKind = 'user-defined' | 'anthropic-schema' | 'server';

const ANTHROPIC_SCHEMA_TYPES = /^(bash|text_editor|memory|computer|computer_toolset|browser_toolset|wait)_\d{8}$/;

export function getCallKind({ type }: BetaToolUnion): CallKind {
  if (!type || type === 'custom') return 'user-defined';
  return ANTHROPIC_SCHEMA_TYPES.test(type) ? 'anthropic-schema' : 'server';
}

/** A tool's unique key within an agent: its name, or for a toolset the prefix of its members' labels. */
export function getToolKey(tool: BetaToolUnion): string {
  if ('name' in tool) return tool.name;
  return 'mcp_server_name' in tool ? `mcp:${tool.mcp_server_name}` : `${tool.type.split('_')[0]}.`;
}

/** Includes the URL, so that a conversation pinned to an old URL never sends it the token of the new URL. */
export function getMcpServerKey({ name, url }: { name: string; url: string }): string {
  return `${name} ${url}`;
}

export function getToolKeyFromLabel(label: string): string {
  return label.replace(/\..*/s, '.');
}

export function findClientTool(definition: Definition, label: string): BetaToolUnion | undefined {
  const key = getToolKeyFromLabel(label);
  return definition.tools?.find((tool) => getToolKey(tool) === key && getCallKind(tool) !== 'server');
}

const FIRST_FILTERING_VERSION = 20260209;

export function canFilterInCode({ type }: BetaToolUnion): boolean {
  return Number(/^web_(?:search|fetch)_(\d{8})$/.exec(type ?? '')?.[1]) >= FIRST_FILTERING_VERSION;
}

export function isCalledFromCode(tool: BetaToolUnion): boolean {
  const callers = 'allowed_callers' in tool ? tool.allowed_callers : undefined;
  return callers ? callers.some((caller) => caller !== 'direct') : canFilterInCode(tool);
}

/** Restricts the web tools that filter their results in code by default to direct calls. */
export function disableDynamicFiltering(tools: Definition['tools']): Definition['tools'] {
  return tools?.map((tool) =>
    canFilterInCode(tool) && !('allowed_callers' in tool && tool.allowed_callers)
      ? ({ ...tool, allowed_callers: ['direct'] } as BetaToolUnion)
      : tool,
  );
}

/** Whether the API accepts a `container` with this definition. Web tools that filter results in code also use one. */
export function hasCodeExecution({ tools = [] }: Definition): boolean {
  return tools.some((tool) => tool.type?.startsWith('code_execution') || isCalledFromCode(tool));
}

/** Whether `next` can still run a server call that was made under `pinned`. */
export function canRunServerCall(next: Definition, pinned: Definition | undefined, call: ServerCall): boolean {
  // The state does not record which MCP server a call belongs to, so `next` must have all of them.
  if (call.mcp)
    return (pinned?.mcp_servers ?? []).every((pinnedServer) =>
      next.mcp_servers?.some(({ name }) => name === pinnedServer.name),
    );
  if (isContainerCall(call)) return hasCodeExecution(next);
  return (next.tools ?? []).some((tool) => getCallKind(tool) === 'server' && getToolKey(tool) === call.tool);
}

/** A beta's name without its date. */
export function getBetaFamily(beta: string): string {
  return beta.replace(/-\d{4}-\d\d-\d\d$/, '');
}

/** The definition's betas that the API needs in order to parse the blocks of earlier replies. */
export function getContentBlockBetas({ betas = [] }: Definition): string[] {
  return betas.filter((beta) => ['mcp-client', 'advisor-tool', 'server-side-fallback'].includes(getBetaFamily(beta)));
}

/** The parameters that thinking signatures, pending server calls and the prompt cache depend on. */
function getPrefixParams({ model, system, tools, betas, mcp_servers }: Definition) {
  return { model, system, tools, betas, mcp_servers };
}

/** Merges the pinned prefix into `deployed`. Returns `pinned` if `deployed` has another model or a new beta. */
export function getEffectiveDefinition(pinned: Definition, deployed: Definition): Definition {
  if (pinned.model !== deployed.model || deployed.betas?.some((beta) => !pinned.betas?.includes(beta))) return pinned;
  // A tool choice can name a tool that the pinned list lacks.
  return { ...deployed, ...getPrefixParams(pinned), tool_choice: pinned.tool_choice };
}
