import type { BetaContentBlockParam, BetaToolResultContentBlockParam } from '@anthropic-ai/sdk/resources/beta';
import { configure } from 'safe-stable-stringify';
import { LongturnError, getErrorMessage } from '../errors.js';
import { DEPTH_PROBLEM, exceedsDepth, MAX_DEPTH } from '../json.js';
import type { Definition } from './definition.js';
import { checkImage, findMediaProblem, createEmptyMedia, type Media } from './images.js';
import { checkPdf, isResultBlock, isResultType } from './result-blocks.js';

/** Content blocks that the API accepts, and the media totals that they add to each request. */
export interface ValidatedContent<B> {
  blocks: B[];
  media: Media;
}

type ResultBlock = BetaToolResultContentBlockParam;
type AnyBlock = BetaContentBlockParam | ResultBlock;
export type ResultContent = ValidatedContent<ResultBlock>;

export const MAX_MESSAGE_BYTES = 32_000_000;
/** Serialization continues this far past the kept text, since redaction shortens it and content blocks add keys. */
const SERIALIZE_MARGIN_CHARS = 500_000;
/** A longer string counts as this long, so that a few large images do not end the serialization. */
const MAX_COUNTED_STRING_CHARS = 5000;
const stringify = configure({ deterministic: false, maximumDepth: MAX_DEPTH });

const isObject = (value: unknown): value is Record<string, unknown> => typeof value === 'object' && value !== null;

/** Converts the values that `JSON.stringify` would corrupt, or serialize as `{}` or `null`. */
function toJsonValue(item: unknown): unknown {
  // As a JSON number, a BigInt could be read back rounded.
  if (typeof item === 'bigint' || (typeof item === 'number' && !Number.isFinite(item))) return String(item);
  if (!isObject(item) || Array.isArray(item) || item.constructor === Object) return item;
  if (item instanceof Map) return [...item.keys()].some(isObject) ? [...item] : Object.fromEntries(item);
  if (item instanceof Error) return { name: item.name, message: item.message };
  if (item instanceof Uint8Array || item instanceof ArrayBuffer) return decodeBytes(item);
  if (item instanceof RegExp) return String(item);
  if (item instanceof Set || item instanceof Headers || item instanceof URLSearchParams) return [...item];
  const typeTag = (item as { [Symbol.toStringTag]?: string })[Symbol.toStringTag];
  return typeTag && Object.keys(item).length === 0 ? `[${typeTag}, which has no JSON form]` : item;
}

function decodeBytes(bytes: Uint8Array | ArrayBuffer): string {
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch {
    return `[${bytes.byteLength} bytes that are not text]`;
  }
}

function serializeJson(
  value: unknown,
  replace = (item: unknown, _key: string) => toJsonValue(item),
): string | undefined {
  return stringify(value, function (this: Record<string, unknown>, key, item: unknown) {
    // `toJSON` has already converted a Buffer, so read the original from the parent object.
    return replace(isObject(item) && item.type === 'Buffer' ? this[key] : item, key);
  });
}

function toJson(value: unknown, replace?: Parameters<typeof serializeJson>[1]): string {
  try {
    return serializeJson(value, replace) ?? '';
  } catch (error) {
    return `The result could not be turned into JSON: ${getErrorMessage(error)}`;
  }
}

/** Returns valid JSON whose first `minChars` characters are those of `value`. The rest of `value` is not visited. */
function toJsonPrefix(value: unknown, minChars: number): { json: string; isPartial: boolean } {
  let remainingChars = minChars;
  let isPartial = false;
  const json = toJson(value, (item, key) => {
    isPartial ||= remainingChars <= 0;
    if (isPartial) return undefined;
    // Each element takes at least two characters, so the limit is reached before the end of a shortened collection.
    const jsonValue = toJsonValue(takeElements(item, Math.ceil(remainingChars / 2) + 1));
    const keyChars = /^\d*$/.test(key) ? 0 : key.length;
    const valueChars = typeof jsonValue === 'string' ? Math.min(jsonValue.length, MAX_COUNTED_STRING_CHARS) : 0;
    if (jsonValue !== undefined || keyChars === 0) remainingChars -= 2 + keyChars + valueChars;
    return jsonValue;
  });
  return { json, isPartial };
}

/** The first `maxCount` elements of an array, a Map or a Set. Returns any other value unchanged. */
function takeElements(value: unknown, maxCount: number): unknown {
  if (Array.isArray(value)) return value.length > maxCount ? value.slice(0, maxCount) : value;
  if (!(value instanceof Map || value instanceof Set) || value.size <= maxCount) return value;
  const iterator = value[Symbol.iterator]();
  const elements = Array.from({ length: maxCount }, () => iterator.next().value);
  return value instanceof Map ? new Map(elements) : elements;
}

/** Serializes `value`. Undefined if it contains a class instance with no enumerable fields, whose data would be lost. */
export function toLosslessJson(value: unknown): string | undefined {
  let isLossless = true;
  const json = serializeJson(value, (original) => {
    const item = toJsonValue(original);
    if (isObject(item) && !Array.isArray(item) && item.constructor && item.constructor !== Object)
      isLossless &&= Object.keys(item).length > 0;
    return item;
  });
  return isLossless ? json : undefined;
}

/** Deep-copies `value` with strings transformed and well-formed. Removes `cache_control`: a request allows only four. */
function sanitizeStrings<Value>(value: Value, transform: (text: string) => string): Value {
  if (typeof value === 'string') return transform(value).toWellFormed() as Value;
  if (Array.isArray(value)) return value.map((item: unknown) => sanitizeStrings(item, transform)) as Value;
  if (!isObject(value)) return value;
  const fields = Object.entries(value).filter(([key, item]) => key !== 'cache_control' && item !== undefined);
  // Do not redact structural fields: a short credential can equal a block type, or occur in base64 by chance.
  const isStructural = (key: string) =>
    key === 'type' || key === 'media_type' || (key === 'data' && value.type === 'base64');
  return Object.fromEntries(
    fields.map(([key, item]) => [key, sanitizeStrings(item, isStructural(key) ? String : transform)]),
  ) as Value;
}

/** Applies `transform` to the blocks nested in `block`. Drops `block` if none remain. */
function mapNestedBlocks(block: AnyBlock, transform: (parts: AnyBlock[]) => AnyBlock[]): AnyBlock[] {
  if (block.type === 'search_result') {
    const content = transform(block.content) as typeof block.content;
    return content.length > 0 ? [{ ...block, content }] : [];
  }
  if (block.type !== 'document') return [block];
  const { source } = block;
  if (source.type === 'text') {
    const [part] = transform([{ type: 'text', text: source.data }]);
    return part?.type === 'text' ? [{ ...block, source: { ...source, data: part.text } }] : [];
  }
  if (source.type !== 'content') return [block];
  const parts = typeof source.content === 'string' ? [{ type: 'text' as const, text: source.content }] : source.content;
  const content = transform(parts) as typeof parts;
  return content.length > 0 ? [{ ...block, source: { ...source, content } }] : [];
}

/** Drops blank text, validates images and PDFs, and totals the media. `reject` replaces an invalid block. */
function validateBlocks<B extends AnyBlock>(
  inputBlocks: B[],
  reject: (problem: string, type: string) => AnyBlock,
): ValidatedContent<B> {
  const media = createEmptyMedia();
  const validateAll = (blocks: AnyBlock[]): AnyBlock[] =>
    blocks.flatMap((block) => {
      if (block.type === 'text') return block.text.trim() ? { type: 'text', text: block.text } : [];
      if (block.type === 'document') {
        const document = checkPdf(block);
        return typeof document === 'string' ? reject(document, 'A document') : mapNestedBlocks(document, validateAll);
      }
      if (block.type !== 'image') return mapNestedBlocks(block, validateAll);
      const image = checkImage(block);
      if (typeof image === 'string') return reject(image, 'An image');
      media.images++;
      if (image.isLarge) media.large++;
      return image.block;
    });
  const blocks = validateAll(inputBlocks) as B[];
  for (const block of blocks) media.bytes += Buffer.byteLength(block.type === 'text' ? block.text : toJson(block));
  return { blocks, media };
}

/** `isPartial`: `blocks` hold only a prefix of the result, whose full length is unknown. */
function truncateBlocks(blocks: ResultBlock[], maxChars: number, isPartial: boolean): ResultBlock[] {
  let charCount = 0;
  const truncateAll = (parts: AnyBlock[]): AnyBlock[] =>
    parts.flatMap((part) => {
      if (part.type !== 'text') return mapNestedBlocks(part, truncateAll);
      const remainingChars = Math.max(0, maxChars - charCount);
      charCount += part.text.length;
      return { ...part, text: part.text.slice(0, remainingChars).replace(/[\ud800-\udbff]$/, '') };
    });
  const truncatedBlocks = truncateAll(blocks) as ResultBlock[];
  if (charCount <= maxChars && !isPartial) return truncatedBlocks;
  const sizeDescription = isPartial
    ? `${Math.min(charCount, maxChars)} characters, of many more`
    : `${maxChars} of ${charCount} characters`;
  return [...truncatedBlocks, createNote(`The result was cut: these are its first ${sizeDescription}.`)];
}

export function createNote(text: string) {
  return { type: 'text' as const, text: `[${text}]` };
}

function toResultBlocks(value: unknown, maxChars: number): { blocks: ResultBlock[]; isPartial?: boolean } {
  if (typeof value === 'string') return { blocks: [{ type: 'text', text: value }] };
  // `instanceof` alone would throw on a revoked proxy.
  if (ArrayBuffer.isView(value) && value instanceof Uint8Array) return toResultBlocks(decodeBytes(value), maxChars);
  const { json, isPartial } = toJsonPrefix(value, maxChars + SERIALIZE_MARGIN_CHARS);
  // Accept an image or document block outside an array too; otherwise its base64 would be sent as text.
  const mayBeBlocks = json.startsWith('[{') || (json.startsWith('{') && json.includes('"source":{'));
  const items = mayBeBlocks ? [JSON.parse(json) as unknown].flat() : [];
  // A partial array ends in an incomplete element, and then has null for each element that was not visited.
  const completeItems = isPartial ? items.slice(0, items.findLastIndex(isObject)) : items;
  const isBlocks = completeItems.length > 0 && completeItems.every(isResultBlock);
  return { blocks: isBlocks ? (completeItems as ResultBlock[]) : [{ type: 'text', text: json }], isPartial };
}

/**
 * Converts any return value of a tool into content that the API accepts. Never throws. A `tool_reference` is kept only
 * if it names one of `tools`.
 */
export function buildResultContent(
  value: unknown,
  maxChars: number,
  redact = (text: string) => text,
  tools: Definition['tools'] = [],
): ResultContent {
  const { blocks: resultBlocks, isPartial = false } = toResultBlocks(value, maxChars);
  const blocks = resultBlocks.map((block) =>
    block.type !== 'tool_reference' || tools.some((tool) => 'name' in tool && tool.name === block.tool_name)
      ? block
      : createNote(`There is no tool named ${JSON.stringify(block.tool_name)} to load.`),
  );
  return validateBlocks(truncateBlocks(sanitizeStrings(blocks, redact), maxChars, isPartial), (problem, blockLabel) =>
    createNote(`${blockLabel} was left out: ${problem}.`),
  );
}

const NON_USER_BLOCK_TYPES = /(tool_use|tool_result|thinking|^compaction|^fallback|^tool_reference|^browser_state)$/;

function rejectMessage(problem: string): never {
  throw new LongturnError('invalid_input', `The message was not sent: ${problem}.`);
}

/** Converts a user message into content that the API accepts. Throws on an invalid block instead of omitting it. */
export function buildMessageContent(
  message: string | readonly BetaContentBlockParam[],
  reject = rejectMessage,
): ValidatedContent<BetaContentBlockParam> {
  const inputBlocks = typeof message === 'string' ? [{ type: 'text' as const, text: message }] : message;
  if (!Array.isArray(inputBlocks))
    reject(`\`message\` must be a string or an array of content blocks; got ${typeof message}`);
  if (exceedsDepth(inputBlocks)) reject(`it ${DEPTH_PROBLEM}`);
  const blocks = sanitizeStrings(JSON.parse(toJson(inputBlocks)) as BetaContentBlockParam[], String);
  for (const block of blocks as unknown[]) {
    if (!isObject(block) || typeof block.type !== 'string') return reject('each content block needs a `type`');
    if (NON_USER_BLOCK_TYPES.test(block.type))
      reject(`it cannot hold a ${block.type} block; use respond for a tool's result`);
    if (isResultType(block.type) && !isResultBlock(block))
      reject(`a ${block.type} block lacks the fields that the API requires, or has others`);
  }
  const content = validateBlocks(blocks, reject);
  const uploads = blocks.flatMap((block) => (block.type === 'container_upload' ? block.file_id : []));
  if (uploads.length > 0) content.media.uploads = uploads;
  if (content.blocks.length === 0) reject('it is blank; give some text');
  if (content.media.bytes > MAX_MESSAGE_BYTES) reject(`it is over ${MAX_MESSAGE_BYTES / 1e6} MB; use the Files API`);
  const problem = findMediaProblem(content.media);
  return problem ? reject(problem) : content;
}
