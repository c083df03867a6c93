// An imported reply was produced under another definition, and possibly by another provider. The journal keeps its
// blocks, and requests have a form of them that every model accepts with any tools and betas.
import type { BetaContentBlock } from '@anthropic-ai/sdk/resources/beta';
import { getResultCallId, isClientCall, isServerCall, isThinking } from './blocks.js';
import { createNote } from './content.js';

/** The server tools whose blocks need no beta, and refer to no other tool. */
const PORTABLE_SERVER_TOOL = /^(web_search|web_fetch|(bash_|text_editor_)?code_execution)$/;

/** Whether `block` is a server call or result that requests hold unchanged. */
export function isPortableServerBlock(block: BetaContentBlock): boolean {
  if (block.type === 'server_tool_use') return PORTABLE_SERVER_TOOL.test(block.name);
  return PORTABLE_SERVER_TOOL.test(block.type.replace(/_tool_result$/, ''));
}

export function toPortableBlocks(blocks: readonly BetaContentBlock[]): BetaContentBlock[] {
  return blocks.flatMap((block) => {
    // A signature is valid only with the system prompt, tools and messages that preceded it.
    if (isThinking(block)) return [];
    if (isClientCall(block) || isPortableServerBlock(block)) return block;
    // Without citations, which may refer to documents and search results that the history does not hold.
    return (block.type === 'text' ? { type: 'text', text: block.text } : describeBlock(block)) as BetaContentBlock;
  });
}

function describeBlock(block: BetaContentBlock) {
  if (isServerCall(block))
    return createNote(`The server tool ${block.name} was called with ${JSON.stringify(block.input)}`);
  const { content } = block as { content?: unknown };
  const text = typeof content === 'string' ? content : JSON.stringify(content);
  return createNote(
    `${getResultCallId(block) ? 'The server tool returned' : 'A summary of the conversation so far'}: ${text}`,
  );
}
