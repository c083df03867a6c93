import type {
  BetaContentBlock,
  BetaContentBlockParam,
  BetaMCPToolUseBlock,
  BetaServerToolUseBlock,
  BetaToolUseBlock,
} from '@anthropic-ai/sdk/resources/beta';

export type Block = BetaContentBlock | BetaContentBlockParam;

export interface ServerCall {
  id: string;
  tool: string;
  mcp?: true;
}

export function isClientCall(block: Block): block is BetaToolUseBlock {
  return block.type === 'tool_use';
}

export function isServerCall(block: Block): block is BetaServerToolUseBlock | BetaMCPToolUseBlock {
  return block.type === 'server_tool_use' || block.type === 'mcp_tool_use';
}

export function isThinking(block: Block): boolean {
  return block.type === 'thinking' || block.type === 'redacted_thinking';
}

/** The id of the call that a result block belongs to. Checks the field, so that unknown block types work too. */
export function getResultCallId(block: Block): string | undefined {
  return 'tool_use_id' in block ? block.tool_use_id : undefined;
}

export function joinTextBlocks(blocks: readonly Block[]): string {
  return blocks.map((block) => (block.type === 'text' ? block.text : '')).join('');
}

/** The tool name, qualified for a toolset member (`browser.navigate`). Escapes dots in a name that the model invented. */
export function getToolLabel({ name, toolset_name }: BetaToolUseBlock): string {
  const escapedName = name.replaceAll('.', '%2E');
  return toolset_name ? `${toolset_name}.${escapedName}` : escapedName;
}

/** The server calls that have no result after `blocks`. The API has no other marker for a deferred call. */
export function getPendingServerCalls(pendingCalls: readonly ServerCall[], blocks: readonly Block[]): ServerCall[] {
  const resultCallIds = new Set(blocks.map(getResultCallId));
  const newCalls = blocks
    .filter(isServerCall)
    .map(({ id, name, type }): ServerCall => ({ id, tool: name, ...(type === 'mcp_tool_use' && { mcp: true }) }));
  return [...pendingCalls, ...newCalls].filter(({ id }) => !resultCallIds.has(id));
}

export function isContainerCall({ tool, mcp }: ServerCall): boolean {
  return !mcp && tool.endsWith('code_execution');
}

/** Creates the error result that the API returns for a server tool that could not run. */
export function createUnavailableResult({ id, tool, mcp }: ServerCall): BetaContentBlockParam {
  if (mcp) return { type: 'mcp_tool_result', tool_use_id: id, is_error: true, content: 'The call was abandoned.' };
  const type = `${tool.startsWith('tool_search') ? 'tool_search' : tool}_tool_result`;
  const result = { type, tool_use_id: id, content: { type: `${type}_error`, error_code: 'unavailable' } };
  return result as BetaContentBlockParam;
}

/** Removes the blocks of a reply that the API rejects in a later request. */
export function filterSendableBlocks(content: readonly BetaContentBlock[]): BetaContentBlock[] {
  const lastFallbackIndex = content.findLastIndex((block) => block.type === 'fallback');
  const resultCallIds = new Set(content.map(getResultCallId));
  const blocks = content.filter((block, index) => {
    if (block.type === 'text') return block.text !== '';
    if (index >= lastFallbackIndex) return true;
    return isServerCall(block) ? resultCallIds.has(block.id) : !isThinking(block) && !isClientCall(block);
  });
  return blocks.every((block) => block.type === 'text' && block.text.trim() === '') ? [] : blocks;
}

/** The API rejects a request whose final assistant text has trailing whitespace. */
export function trimTrailingWhitespace(blocks: BetaContentBlock[]): BetaContentBlock[] {
  const lastBlock = blocks.at(-1);
  if (lastBlock?.type !== 'text' || lastBlock.text === lastBlock.text.trimEnd()) return blocks;
  const text = lastBlock.text.trimEnd();
  return text ? [...blocks.slice(0, -1), { ...lastBlock, text }] : trimTrailingWhitespace(blocks.slice(0, -1));
}

/** The index of the last compaction block, or -1 if there is none or it would separate a call from its result. */
export function findCompactionIndex(pendingCalls: readonly ServerCall[], blocks: readonly BetaContentBlock[]): number {
  const index = blocks.findLastIndex((block) => block.type === 'compaction' && block.content !== null);
  if (index < 0) return -1;
  const precedingBlocks = blocks.slice(0, index);
  return getPendingServerCalls(pendingCalls, precedingBlocks).length > 0 || precedingBlocks.some(isClientCall)
    ? -1
    : index;
}

/** The ids of the files that server-side code execution returned in `block`. */
export function getOutputFileIds(block: BetaContentBlock): string[] {
  if (block.type !== 'code_execution_tool_result' && block.type !== 'bash_code_execution_tool_result') return [];
  const outputs: unknown = (block.content as { content?: unknown } | undefined)?.content;
  return Array.isArray(outputs) ? outputs.flatMap((output: { file_id?: string }) => output?.file_id ?? []) : [];
}
