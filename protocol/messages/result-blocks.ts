import type { BetaRequestDocumentBlock } from '@anthropic-ai/sdk/resources/beta';
import { validateJson } from '../json-schema.js';

type Fields = Record<string, object>;

const MAX_PDF_BYTES = 32_000_000;

const STRING = { type: 'string' };
const LABEL = { type: 'string', maxLength: 10_000 };
const toNullable = (schema: object) => ({ anyOf: [schema, { type: 'null' }] });
const defineArray = (items: object) => ({ type: 'array', items });
const defineUnion = (...anyOf: object[]) => ({ anyOf });

function defineObject(required: Fields, optionalFields: Fields = {}) {
  const properties = { ...required, ...optionalFields };
  return { type: 'object', properties, required: Object.keys(required), additionalProperties: false };
}

const defineVariant = (type: string, required: Fields, optionalFields?: Fields) =>
  defineObject({ type: { const: type }, ...required }, optionalFields);
const defineBlock = (type: string, required: Fields, optionalFields?: Fields) =>
  defineVariant(type, required, { ...optionalFields, cache_control: {} });

const citations = toNullable(defineObject({}, { enabled: { type: 'boolean' } }));
const remoteSources = [
  defineVariant('url', { url: { ...LABEL, pattern: '^https?://\\S+$' } }),
  defineVariant('file', { file_id: LABEL }),
];
const text = defineBlock('text', { text: STRING }, { citations: {} });
const image = defineBlock(
  'image',
  // The media type is read from the bytes.
  { source: defineUnion(defineVariant('base64', { data: STRING }, { media_type: STRING }), ...remoteSources) },
  { transformations: toNullable({ type: 'object' }) },
);
const documentSource = defineUnion(
  defineVariant('base64', { data: STRING, media_type: { const: 'application/pdf' } }),
  defineVariant('text', { data: STRING, media_type: { const: 'text/plain' } }),
  defineVariant('content', { content: defineUnion(STRING, defineArray(defineUnion(text, image))) }),
  ...remoteSources,
);
const tabSchema = defineObject(
  { tab_id: LABEL, title: STRING, url: STRING },
  { active: toNullable({ type: 'boolean' }) },
);

/** Schemas of the blocks allowed in a tool result. Extra fields are rejected, since plain data can have a `type` too. */
const BLOCK_SCHEMAS: Record<string, object> = {
  text,
  image,
  document: defineBlock(
    'document',
    { source: documentSource },
    { title: toNullable(LABEL), context: toNullable(LABEL), citations },
  ),
  search_result: defineBlock(
    'search_result',
    { source: LABEL, title: LABEL, content: defineArray(text) },
    { citations },
  ),
  tool_reference: defineBlock('tool_reference', { tool_name: LABEL }),
  browser_state: defineBlock(
    'browser_state',
    { tabs: defineArray(tabSchema) },
    { state_changes: toNullable(defineArray({ type: 'object', required: ['type'] })) },
  ),
};

export function isResultType(type: unknown): type is string {
  return typeof type === 'string' && Object.hasOwn(BLOCK_SCHEMAS, type);
}

/** Whether `value` is a valid block of a type that is allowed in a tool result. */
export function isResultBlock(value: unknown): boolean {
  const type = (value as { type?: unknown } | null)?.type;
  // Plain text is most content, and the schema validator is slow.
  if (type === 'text' && Object.keys(value!).length === 2 && typeof (value as { text?: unknown }).text === 'string')
    return true;
  return isResultType(type) && validateJson(BLOCK_SCHEMAS[type]!, value) === undefined;
}

/** Returns the document with normalized base64, or the reason that the API would reject it. */
export function checkPdf(document: BetaRequestDocumentBlock): BetaRequestDocumentBlock | string {
  const { source } = document;
  if (source.type !== 'base64') return document;
  if (source.data.length > MAX_PDF_BYTES) return `a PDF can have at most ${MAX_PDF_BYTES / 1e6} MB of base64`;
  const bytes = Buffer.from(source.data, 'base64');
  if (!bytes.subarray(0, 1024).includes('%PDF-') || !bytes.includes('%%EOF')) return 'its data is not a whole PDF';
  if (/\/Encrypt\s+\d+\s+\d+\s+R/.test(bytes.toString('latin1'))) return 'a PDF cannot be encrypted';
  return { ...document, source: { ...source, data: bytes.toString('base64') } };
}
