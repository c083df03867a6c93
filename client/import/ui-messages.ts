// Reads a UI message of the AI SDK. An assistant's holds all the steps of a turn, with their results.
import type { BetaContentBlock, BetaContentBlockParam, BetaTextCitation } from '@anthropic-ai/sdk/resources/beta';
import { z } from 'zod';
import { describeDenial } from '../../protocol/journal/calls.js';
import { createNote } from '../../protocol/messages/content.js';
import { toFileBlock, type FilePart } from '../file-parts.js';
import { checkImage } from '../../protocol/messages/images.js';
import { parseAt, quoteValue, rejectHistory, type HistoryItem, type ImportedResult } from './items.js';

type Part = z.infer<typeof anyPart>;

const anyPart = z.looseObject({ type: z.string() });
const messageFields = { id: z.string().optional().catch(undefined), parts: z.array(anyPart) };
const messageSchema = z.object({ role: z.enum(['user', 'assistant', 'system']), ...messageFields });
const steeringPart = z.object(messageFields);
const textPart = z.object({ text: z.string() });
const filePart = z.object({
  mediaType: z.string().max(200),
  url: z.string(),
  filename: z.string().max(1000).optional().catch(undefined),
});
const urlSource = z.object({ url: z.string(), title: z.string().nullish() });
const citedSources = z.array(z.object({ source: urlSource.optional().catch(undefined) })).catch([]);
const toolPart = z.object({
  toolCallId: z.string().min(1),
  toolName: z.string().min(1),
  state: z.enum([
    'input-streaming',
    'input-available',
    'approval-requested',
    'approval-responded',
    'output-available',
    'output-error',
    'output-denied',
  ]),
  input: z.unknown().optional(),
  output: z.unknown().optional(),
  errorText: z.string().nullish(),
  preliminary: z.boolean().nullish(),
  approval: z.object({ approved: z.boolean().nullish(), reason: z.string().nullish() }).nullish(),
});

/** The parts that hold the application's or a provider's own data, and nothing that was said. */
const IGNORED_TYPE = /^(data-.*|custom|source-document|reasoning-file)$/s;

export function readUiMessage(message: unknown, path: string): HistoryItem[] {
  const { role, id, parts } = parseAt(messageSchema, message, path);
  if (role === 'assistant') return readSteps(parts, path);
  if (parts.length > 0 && parts.every(({ type }) => IGNORED_TYPE.test(type))) return [];
  const content = readUserParts(parts, path);
  if (role === 'user') return [{ path, role, id, results: [], content }];
  return [{ path, role, text: content.flatMap((block) => (block.type === 'text' ? block.text : [])).join('\n\n') }];
}

function readUserParts(parts: Part[], messagePath: string): BetaContentBlockParam[] {
  return parts.flatMap((part, index): BetaContentBlockParam | [] => {
    const path = `${messagePath}.parts[${index}]`;
    if (IGNORED_TYPE.test(part.type)) return [];
    if (part.type === 'text') return { type: 'text', text: parseAt(textPart, part, path).text };
    if (part.type !== 'file')
      rejectHistory(path, `a user or system message cannot hold a part of type ${quoteValue(part.type)}`);
    const file = parseAt(filePart, part, path);
    // Another provider may have accepted a file that the API does not.
    const block = toFileBlock(file);
    if (typeof block === 'string') return describeOmittedFile(file, block);
    const image = block.type === 'image' && checkImage(block);
    return typeof image === 'string' ? describeOmittedFile(file, image) : block;
  });
}

function describeOmittedFile({ filename, mediaType }: FilePart, reason: string) {
  return createNote(`The file ${quoteValue(filename ?? mediaType)} was left out: ${reason}.`);
}

function readSteps(parts: Part[], messagePath: string): HistoryItem[] {
  const items: HistoryItem[] = [];
  let content: BetaContentBlock[] = [];
  let results: ImportedResult[] = [];
  let sources: z.infer<typeof urlSource>[] = [];
  const endStep = () => {
    // A source part names no text, so it is cited by the next text that ends a step.
    const lastText = content.findLast((block) => block.type === 'text');
    if (lastText && sources.length > 0) [lastText.citations, sources] = [toCitations(lastText.citations, sources), []];
    items.push({ path: messagePath, role: 'assistant', content });
    if (content.at(-1)?.type === 'tool_use') items.push({ path: messagePath, role: 'user', results });
    [content, results] = [[], []];
  };
  const addBlock = (block: object) => {
    // What follows a call was written after its result, if the provider ran the tool or the message has no step parts.
    if (content.at(-1)?.type === 'tool_use') endStep();
    content.push(block as BetaContentBlock);
  };

  for (const [index, part] of parts.entries()) {
    const { type } = part;
    const path = `${messagePath}.parts[${index}]`;
    if (type === 'step-start') endStep();
    else if (type === 'text') {
      const textSources = citedSources.parse(part.citations ?? []).flatMap(({ source }) => source ?? []);
      const citations = textSources.length > 0 ? toCitations([], textSources) : undefined;
      addBlock({ type, text: parseAt(textPart, part, path).text, citations });
    } else if (type === 'reasoning')
      addBlock({ type: 'thinking', thinking: parseAt(textPart, part, path).text, signature: '' });
    else if (type === 'file')
      addBlock(describeOmittedFile(parseAt(filePart, part, path), 'a reply cannot hold a file'));
    else if (type === 'source-url') sources.push(parseAt(urlSource, part, path));
    else if (type === 'steering-message') {
      endStep();
      const { id, parts: userParts } = parseAt(steeringPart, part, path);
      items.push({ path, role: 'user', id, results: [], content: readUserParts(userParts, path), isSteering: true });
    } else if (type === 'dynamic-tool' || type.startsWith('tool-')) {
      const call = parseAt(
        toolPart,
        type === 'dynamic-tool' ? part : { ...part, toolName: type.slice('tool-'.length) },
        path,
      );
      content.push({ type: 'tool_use', id: call.toolCallId, name: call.toolName, input: toInputObject(call.input) });
      results.push(...readResult(call, path));
    } else if (!IGNORED_TYPE.test(type))
      rejectHistory(path, `an assistant message cannot hold a part of type ${quoteValue(type)}`);
  }
  endStep();
  return items;
}

/** Adds a citation for each URL that `citations` lacks. */
function toCitations(citations: BetaTextCitation[] | null, sources: z.infer<typeof urlSource>[]): BetaTextCitation[] {
  const added = sources.map(
    ({ url, title = null }) =>
      ({ type: 'web_search_result_location', url, title, cited_text: '', encrypted_index: '' }) as const,
  );
  return [
    ...new Map(
      [...(citations ?? []), ...added].map((citation) => ['url' in citation && citation.url, citation]),
    ).values(),
  ];
}

/** The input of a call that failed or was cut off may be absent, and other providers allow text. */
function toInputObject(input: unknown): object {
  if (input === undefined || input === null) return {};
  return typeof input === 'object' && !Array.isArray(input) ? input : { input };
}

function readResult(part: z.infer<typeof toolPart>, path: string): ImportedResult[] {
  const { toolCallId: call, state, output, errorText, preliminary, approval } = part;
  if (state === 'output-error') return [{ path, call, value: errorText ?? '', isError: true, outcome: 'ran' }];
  if (state === 'output-available' && !preliminary)
    return [{ path, call, value: output, isError: false, outcome: 'ran' }];
  if (state !== 'output-denied' && approval?.approved !== false) return [];
  return [{ path, call, value: describeDenial(approval?.reason), isError: true, outcome: 'denied' }];
}
