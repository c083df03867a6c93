// Reads a message in the format of the Messages API.
import type { BetaContentBlock, BetaContentBlockParam } from '@anthropic-ai/sdk/resources/beta';
import { z } from 'zod';
import { isResultBlock } from '../../protocol/messages/result-blocks.js';
import { parseAt, quoteValue, rejectHistory, type HistoryItem, type ImportedResult } from './items.js';

const name = z.string().min(1);
const anyBlock = z.looseObject({ type: z.string() });
const blockList = z.preprocess(
  (content) => (typeof content === 'string' ? [{ type: 'text', text: content }] : content),
  z.array(anyBlock, 'expected a string or an array of content blocks'),
);
const messageSchema = z.object({
  role: z.enum(['user', 'assistant', 'system']),
  id: z.string().optional().catch(undefined),
  content: blockList,
  // These hold the calls of other formats, which would be lost.
  tool_calls: z.null('expected `tool_use` blocks in `content` instead').optional(),
  toolInvocations: z.null('expected tool parts in `parts` instead, as since AI SDK 5').optional(),
});

const citation = z.looseObject({ type: z.string(), url: z.string().optional(), title: z.string().nullish() });
const textSchema = z.object({ text: z.string(), citations: z.array(citation).nullish() });
const callFields = { id: name, name, input: z.looseObject({}) };
const serverResultSchema = z.looseObject({
  tool_use_id: name,
  content: z.union([z.string(), z.array(anyBlock), anyBlock]),
});
const toolResultSchema = z.object({
  tool_use_id: name,
  content: blockList.nullish(),
  is_error: z.boolean().nullish(),
  status: z.enum(['running', 'completed', 'failed']).nullish(),
});

const ASSISTANT_BLOCK_SCHEMAS = new Map<string, z.ZodType<object>>([
  ['text', textSchema],
  ['thinking', z.object({ thinking: z.string(), signature: z.string().catch('') })],
  ['redacted_thinking', z.object({ data: z.string() })],
  ['tool_use', z.object({ ...callFields, toolset_name: z.enum(['computer', 'browser']).optional().catch(undefined) })],
  ['server_tool_use', z.object(callFields)],
  ['mcp_tool_use', z.object({ ...callFields, server_name: name })],
  ['compaction', z.object({ content: z.string().nullable() })],
]);
/** These describe the request that produced the reply, and hold nothing that was said. */
const IGNORED_ASSISTANT_TYPES = ['fallback', 'mcp_tool_listing', 'container_upload'];

export function readApiMessage(message: unknown, path: string): HistoryItem[] {
  const { role, id, content } = parseAt(messageSchema, message, path);
  const getPath = (index: number) => `${path}.content[${index}]`;
  if (role === 'assistant')
    return [{ path, role, content: content.flatMap((block, index) => readAssistantBlock(block, getPath(index))) }];
  if (role === 'system') {
    const texts = content.map((block, index) => parseAt(textSchema, block, getPath(index)).text);
    return [{ path, role, text: texts.join('\n\n') }];
  }
  const results: ImportedResult[] = [];
  const blocks: BetaContentBlockParam[] = [];
  for (const [index, block] of content.entries()) {
    if (block.type === 'tool_result') results.push(readToolResult(block, getPath(index)));
    else if (block.type === 'container_upload' && typeof block.file_id === 'string')
      blocks.push({ type: block.type, file_id: block.file_id });
    else blocks.push(checkInputBlock(block, getPath(index), 'a user message'));
  }
  const hasOnlyResults = results.length > 0 && blocks.every((block) => block.type === 'text' && !block.text.trim());
  return [{ path, role, id, results, content: hasOnlyResults ? undefined : blocks, isSteering: results.length > 0 }];
}

function readAssistantBlock(block: z.infer<typeof anyBlock>, path: string): BetaContentBlock[] {
  const { type } = block;
  if (IGNORED_ASSISTANT_TYPES.includes(type) || (type === 'compaction' && !block.content)) return [];
  const schema = type.endsWith('_tool_result') ? serverResultSchema : ASSISTANT_BLOCK_SCHEMAS.get(type);
  if (!schema) rejectHistory(path, `an assistant message cannot hold a block of type ${quoteValue(type)}`);
  // A request allows only four cache breakpoints, and a caller refers to the id that its call had.
  const { cache_control: _cacheControl, caller: _caller, ...fields } = block;
  return [{ type, ...parseAt(schema, fields, path) } as BetaContentBlock];
}

function readToolResult(block: unknown, path: string): ImportedResult {
  const { tool_use_id: call, content, is_error, status } = parseAt(toolResultSchema, block, path);
  const parts = content?.map((part, index) => checkInputBlock(part, `${path}.content[${index}]`, 'a tool result'));
  const isError = is_error === true || status === 'failed';
  const [first] = parts ?? [];
  const value = first?.type === 'text' && parts!.length === 1 ? first.text : first ? parts : '';
  return { path, call, value, isError, outcome: 'ran', isRunning: status === 'running' };
}

function checkInputBlock(block: z.infer<typeof anyBlock>, path: string, owner: string): BetaContentBlockParam {
  if (isResultBlock(block)) return block as unknown as BetaContentBlockParam;
  return rejectHistory(
    path,
    `this block of type ${quoteValue(block.type)} is not one that the API accepts in ${owner}; check its fields`,
  );
}
