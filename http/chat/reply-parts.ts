import type { BetaContentBlock, BetaTextCitation } from '@anthropic-ai/sdk/resources/beta';
import {
  filterSendableBlocks,
  getOutputFileIds,
  getToolLabel,
  isClientCall,
  isServerCall,
} from '../../protocol/messages/blocks.js';
import { hasPermission, type Access } from '../access.js';
import { ToolCall } from './tool-call.js';
import type { Source, StaticPart, TextPart } from './ui-message.js';

export type StepItem = TextPart | StaticPart | ToolCall;

/** Converts a committed reply. Consecutive text blocks become one part, and the returned `files` and the cited sources follow the other parts. */
export function toStepItems(
  content: BetaContentBlock[],
  access: Access,
  files: ReadonlyMap<string, StaticPart>,
): StepItem[] {
  const canInspect = hasPermission(access, 'inspect');
  const items: StepItem[] = [];
  const sources = new Map<string, Source>();
  let textPart: TextPart | undefined;
  for (const block of filterSendableBlocks(content)) {
    if (block.type !== 'text') textPart = undefined;
    if (block.type === 'text') {
      if (!textPart) items.push((textPart = { type: 'text', text: '', state: 'done' }));
      const range = { startIndex: textPart.text.length, endIndex: textPart.text.length + block.text.length };
      textPart.text += block.text;
      for (const citation of block.citations ?? []) {
        const source = toSource(citation);
        sources.set(source.id, source);
        // `cited_text` can quote a tool result.
        const citedText = canInspect ? citation.cited_text : undefined;
        (textPart.citations ??= []).push({ source: { type: 'source', ...source }, ...range, citedText });
      }
    } else if (block.type === 'thinking') {
      if (canInspect && block.thinking) items.push({ type: 'reasoning', text: block.thinking, state: 'done' });
    } else if (isClientCall(block)) {
      items.push(new ToolCall(access, block.id, getToolLabel(block), { input: block.input }));
    } else if (isServerCall(block)) {
      items.push(new ToolCall(access, block.id, block.name, { input: block.input, isServerCall: true }));
    }
  }
  const fileParts = [...new Set(content.flatMap(getOutputFileIds))].flatMap((fileId) => files.get(fileId) ?? []);
  return [...items, ...fileParts, ...Array.from(sources.values(), toSourcePart)];
}

function toSource(citation: BetaTextCitation): Source {
  if (citation.type === 'web_search_result_location')
    return { sourceType: 'url', id: citation.url, url: citation.url, title: citation.title ?? undefined };
  if (citation.type === 'search_result_location') {
    const { source: id, title } = citation;
    // A page would use `url` as a link, and a tool can return any text as `source`.
    return /^https?:\/\//.test(id)
      ? { sourceType: 'url', id, url: id, title: title ?? undefined }
      : { sourceType: 'document', id, mediaType: 'text/plain', title: title ?? id };
  }
  const { document_index: index, document_title: title } = citation;
  const mediaType = citation.type === 'page_location' ? 'application/pdf' : 'text/plain';
  return { sourceType: 'document', id: `document-${index}`, mediaType, title: title ?? `Document ${index + 1}` };
}

function toSourcePart(source: Source): StaticPart {
  return source.sourceType === 'url'
    ? { type: 'source-url', sourceId: source.id, url: source.url, title: source.title }
    : { type: 'source-document', sourceId: source.id, mediaType: source.mediaType, title: source.title };
}
