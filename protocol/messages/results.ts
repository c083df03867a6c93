import type { BetaToolResultBlockParam } from '@anthropic-ai/sdk/resources/beta';
import { type Call } from '../journal/state.js';
import { DEFAULT_LIMITS } from '../limits.js';
import { createNote, buildResultContent, type ResultContent } from './content.js';

type Blocks = ResultContent['blocks'];
type Block = Blocks[number];
type ResultTarget = Pick<Call, 'id' | 'tool' | 'fromCode' | 'edited'>;

export interface ResultInput {
  /** Library-generated text, or validated content. */
  content: string | ResultContent;
  isError?: boolean;
  /** The input that ran, if an approver changed it. */
  editedInput?: unknown;
}

export const EDIT_NOTE_PREFIX = '[The approver changed the input; do not repeat the original.';
const TAB_MEMBERS = /^browser\.(new_tab|switch_tab|close_tab|list_tabs)$/;
const IMAGE_MEMBERS = /\.(screenshot|zoom)$/;
/** A result that contains one of these block types must contain no other type. */
const EXCLUSIVE_BLOCK_TYPES = ['tool_reference', 'search_result'];

export function createResultBlock(call: ResultTarget, blocks: Blocks): BetaToolResultBlockParam {
  const [toolset, member] = call.tool.split('.');
  const [firstBlock] = blocks;
  return {
    type: 'tool_result',
    tool_use_id: call.id,
    ...(member !== undefined && { toolset_name: toolset }),
    content: blocks.length === 1 && firstBlock?.type === 'text' ? firstBlock.text : blocks,
  };
}

/** Converts a result into blocks that the API accepts for this call. */
export function normalizeToolResult(call: ResultTarget, result: ResultInput) {
  const { content, editedInput } = result;
  const { blocks, media } = typeof content === 'string' ? toTextContent(content) : content;
  const tabState = blocks.find((block) => isTabState(call, block));
  const lacksImage = IMAGE_MEMBERS.test(call.tool) && !blocks.some(({ type }) => type === 'image');
  const isTabsOnly = TAB_MEMBERS.test(call.tool);
  // A tab tool's result can report an edited input only as an error, which also skips the later calls for that tab.
  const isError = Boolean(result.isError) || lacksImage || (isTabsOnly && (!tabState || call.edited === true));
  if (isTabsOnly && !isError) return { blocks: [tabState!], media, isError };

  const placeholder = createNote(isError ? 'The tool failed and gave no reason.' : 'The tool returned nothing.');
  const allBlocks = [
    ...(call.edited ? createEditNote(editedInput) : []),
    ...(blocks.length > 0 ? blocks : [placeholder]),
  ];
  const isMixed = allBlocks.some(({ type }) => type !== allBlocks[0]!.type);
  const isAllowed = (block: Block) => {
    if (block.type === 'text') return true;
    if (call.fromCode || isError) return false;
    if (block.type === 'browser_state') return block === tabState;
    return call.tool.includes('.') ? block.type === 'image' : !(isMixed && EXCLUSIVE_BLOCK_TYPES.includes(block.type));
  };
  return { blocks: allBlocks.map((block) => (isAllowed(block) ? block : toTextBlock(block))), media, isError };
}

const toTextContent = (text: string) => buildResultContent(text, DEFAULT_LIMITS.resultChars);

function createEditNote(input: unknown): Blocks {
  if (input === undefined) return [{ type: 'text', text: `${EDIT_NOTE_PREFIX}]` }];
  const json = JSON.stringify(input);
  return toTextContent(`${EDIT_NOTE_PREFIX} The call ran with ${json}]`).blocks;
}

function isTabState({ tool }: ResultTarget, block: Block): boolean {
  if (block.type !== 'browser_state' || !tool.startsWith('browser.')) return false;
  const { tabs, state_changes: changes } = block;
  const openedTabCount = changes?.filter(({ type }) => type === 'tab_opened').length;
  if (changes?.length === 0 || (tool === 'browser.new_tab' && openedTabCount !== 1)) return false;
  return tabs.length === 0 || tabs.filter(({ active }) => active).length === 1;
}

function toTextBlock(block: Block): Block {
  const isBinary = block.type === 'image' || (block.type === 'document' && block.source.type !== 'text');
  if (isBinary) return createNote(`A block of type ${block.type} was left out: this result cannot hold one.`);
  return { type: 'text', text: JSON.stringify(block) };
}
