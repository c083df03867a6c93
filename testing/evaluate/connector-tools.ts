// The API itself calls the tools of `mcp_servers`, and they may have side effects. An evaluation therefore sends no
// server, and offers the tools that the export knows as client tools.
import type { BetaMCPToolset, BetaTool } from '@anthropic-ai/sdk/resources/beta';
import type { Entry } from '../../protocol/journal/entries.js';

export function getConnectorToolName(server: string, tool: string): string {
  return `${server}_${tool}`.replace(/[^\w-]/g, '_').slice(0, 128);
}

/** The enabled tools of `toolset`. Those that the export has calls but no listing for take any object. */
export function listConnectorTools(toolset: BetaMCPToolset, entries: readonly Entry[]): BetaTool[] {
  const { mcp_server_name: server, configs, default_config: defaults } = toolset;
  const tools = new Map<string, Pick<BetaTool, 'description' | 'input_schema'>>();
  for (const block of entries.flatMap((entry) => (entry.type === 'reply' ? entry.content.content : []))) {
    if (block.type === 'mcp_tool_use' && block.server_name === server && !tools.has(block.name))
      tools.set(block.name, { input_schema: { type: 'object' } });
    if (block.type !== 'mcp_tool_listing' || block.mcp_server_name !== server) continue;
    for (const { name, description, input_schema } of block.tools)
      tools.set(name, { description, input_schema: { ...input_schema, type: 'object' } });
  }
  return [...tools]
    .filter(([name]) => configs?.[name]?.enabled ?? defaults?.enabled ?? true)
    .map(([name, tool]) => ({ name: getConnectorToolName(server, name), ...tool }));
}
