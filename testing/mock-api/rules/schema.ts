import { throw400, ValidationError } from '../errors.js';
import type { MessageRequest } from '../messages.js';

const MAX_MESSAGES = 100_000;
const ROLES = ['user', 'assistant', 'system'];

const REQUIRED_STRINGS: Record<string, string[]> = {
  text: ['text'],
  thinking: ['thinking', 'signature'],
  redacted_thinking: ['data'],
  tool_use: ['id', 'name'],
  server_tool_use: ['id', 'name'],
  mcp_tool_use: ['id', 'name', 'server_name'],
  tool_result: ['tool_use_id'],
};

export const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

export function checkBody(body: unknown, raw: string, maxBytes: number): asserts body is Record<string, unknown> {
  if (Buffer.byteLength(raw) > maxBytes) {
    throw new ValidationError(413, { message: `Request exceeds the maximum size of ${maxBytes} bytes.` });
  }
  if (!isObject(body)) throw400('The request body is not valid JSON: expected an object');
  // A lone surrogate can only be encoded as a `\u` escape, so skip the traversal if `raw` has no surrogate escape.
  if (!/\\ud[89a-f]/i.test(raw)) return;
  JSON.stringify(body, (key, value: unknown) => {
    if (key.isWellFormed() && (typeof value !== 'string' || value.isWellFormed())) return value;
    return throw400('The request body is not valid JSON: no low surrogate in string');
  });
}

/** Validates the structure that the other rules assume. Unknown fields and block types are accepted. */
export function checkSchema(request: MessageRequest, raw: string, maxBytes: number): void {
  checkBody(request, raw, maxBytes);
  const { model, max_tokens, messages, system, tools } = request;
  if (typeof model !== 'string' || !model) throw400('model: Field required');
  if (!Number.isInteger(max_tokens) || max_tokens < 0) throw400('max_tokens: Input should be a non-negative integer');
  if ('betas' in request) throw400('betas: Extra inputs are not permitted');
  if (!Array.isArray(messages) || messages.length === 0) throw400('messages: at least one message is required');
  if (messages.length > MAX_MESSAGES) throw400(`messages: List should have at most ${MAX_MESSAGES} items`);
  if (tools != null && !(Array.isArray(tools) && tools.every(isObject)))
    throw400('tools: Input should be a valid list');
  if (system != null) checkBlocks(system, 'system');
  for (const [index, message] of messages.entries()) {
    if (!ROLES.includes(message?.role)) throw400(`messages.${index}.role: Input should be one of ${ROLES.join(', ')}`);
    if (message.role !== 'system' || message.content != null) checkBlocks(message.content, `messages.${index}.content`);
  }
}

function checkBlocks(content: unknown, path: string): void {
  if (typeof content === 'string') return;
  if (!Array.isArray(content)) throw400(`${path}: Input should be a valid string or list`);
  for (const [index, block] of content.entries()) {
    if (!isObject(block) || typeof block.type !== 'string') throw400(`${path}.${index}.type: Field required`);
    const missingField = REQUIRED_STRINGS[block.type]?.find((field) => typeof block[field] !== 'string');
    if (missingField) throw400(`${path}.${index}.${block.type}.${missingField}: Field required`);
    if (block.type === 'tool_use' && !/^[\w-]{1,128}$/.test(block.name as string))
      throw400(`${path}.${index}.tool_use.name: String should match pattern '^[a-zA-Z0-9_-]{1,128}$'`);
    if (block.type === 'tool_use' && !/^[\w-]+$/.test(block.id as string))
      throw400(`${path}.${index}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'`);
    if (block.type === 'tool_use' && !isObject(block.input)) {
      throw400(`${path}.${index}.tool_use.input: Input should be a valid dictionary`);
    }
    if (block.type === 'tool_result' && block.content != null) checkBlocks(block.content, `${path}.${index}.content`);
  }
}
