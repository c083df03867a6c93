import { readFile } from 'node:fs/promises';
import { getBOMEncoding } from '@exodus/bytes/encoding.js';
import { z } from 'zod';
import { LongturnError, getErrorMessage } from '../../protocol/errors.js';
import type { EntryType } from '../../protocol/journal/entries.js';
import { EXPORT_VERSION, type Export } from '../../protocol/journal/export.js';

const REEXPORT_HINT = 'Export it again with `longturn export ID > FILE`.';

const blockSchema = z.looseObject({ type: z.string() });
const callFields = { call: z.string(), tool: z.string() };
const mediaSchema = z.looseObject({});
const usageSchema = z.looseObject({});
const messageFields = { id: z.string(), media: mediaSchema, content: z.array(blockSchema) };
const resultFields = { ...callFields, outcome: z.string(), media: mediaSchema, content: blockSchema };

/** The fields that a replay reads. */
const FIELDS_BY_ENTRY_TYPE = {
  queued: messageFields,
  message: messageFields,
  turn: {},
  pin: { content: z.looseObject({ model: z.string(), tools: z.array(z.looseObject({})).optional() }) },
  context: { content: z.looseObject({ previous: z.looseObject({}), context: z.looseObject({}) }) },
  budget: {},
  repin: {},
  repinned: {},
  reply: {
    calls: z.array(z.looseObject(callFields)),
    deferred: z.array(z.looseObject({ id: z.string() })),
    usage: usageSchema,
    content: z.looseObject({ content: z.array(blockSchema), usage: usageSchema }),
  },
  inserted: { content: z.array(blockSchema) },
  lost: { what: z.string() },
  retrying: {},
  waiting: { ...callFields, reason: z.string(), content: z.looseObject({}) },
  decision: { ...callFields, content: z.looseObject({}) },
  reminder: callFields,
  escalation: { ...callFields, request: z.looseObject({ roles: z.array(z.string()) }) },
  relayed: {},
  scheduled: {},
  unscheduled: {},
  duration: {},
  run_state: {},
  progress: {},
  started: callFields,
  threw: { ...callFields, content: z.looseObject({ message: z.string() }) },
  cause: { call: z.string() },
  rerun: callFields,
  result: resultFields,
  finished: resultFields,
  delivered: { call: z.string() },
  late: callFields,
  charged: { call: z.string(), usage: usageSchema },
  discarded: { usage: usageSchema },
  restored: {},
  repair: { edits: z.array(z.looseObject({})) },
  response: { usage: usageSchema },
  error: {},
  files: { id: z.string() },
  workspace: { path: z.string() },
  saved: {},
  unsaved: {},
  cancelled: {},
  end: { ending: z.looseObject({ status: z.string() }), content: z.looseObject({ text: z.string() }) },
  retry: {},
  rewind: { fromTurn: z.int() },
  imported: {},
  compact: {},
  summary: { usage: usageSchema, content: z.looseObject({ blocks: z.array(blockSchema) }) },
  fork: {},
} satisfies Record<EntryType, z.ZodRawShape>;

const [firstEntrySchema, ...otherEntrySchemas] = Object.entries(FIELDS_BY_ENTRY_TYPE).map(([type, fields]) =>
  z.looseObject({ type: z.literal(type), seq: z.int(), step: z.int(), ...fields }),
);
const exportSchema = z.object({
  id: z.string().min(1),
  agent: z.string().min(1),
  context: z.looseObject({}),
  entries: z.array(z.discriminatedUnion('type', [firstEntrySchema!, ...otherEntrySchemas])).min(1),
  checksums: z.array(z.string()).optional(),
});

/** Reads and validates an export. `source` is a file path, a file URL or the result of `chat.export()`. */
export async function readExport(source: string | URL | Export, valueName = 'The value'): Promise<Export> {
  const isFile = typeof source === 'string' || source instanceof URL;
  const throwInvalidInput = (problem: string): never => {
    throw new LongturnError('invalid_input', `${isFile ? String(source) : valueName} ${problem}`);
  };
  const text = isFile
    ? await readFile(source).then(decodeText, (error) =>
        throwInvalidInput(`cannot be read (${getErrorMessage(error)}). Check the path.`),
      )
    : (JSON.stringify(source) ?? '');
  if (!text.trim()) throwInvalidInput(`is empty. ${REEXPORT_HINT}`);
  let value: Partial<Export> | null = null;
  try {
    value = JSON.parse(text) as typeof value;
  } catch {
    throwInvalidInput(`is not valid JSON: it is truncated, or is not an export. ${REEXPORT_HINT}`);
  }
  const { format, version } = Object(value) as { format?: unknown; version?: unknown };
  if (format !== 'longturn' || typeof version !== 'number')
    throwInvalidInput(`is not a Longturn export. ${REEXPORT_HINT}`);
  if (version !== EXPORT_VERSION) {
    throwInvalidInput(
      `has export format ${version}, and this Longturn reads format ${EXPORT_VERSION}. Upgrade Longturn.`,
    );
  }
  const [issue] = exportSchema.safeParse(value).error?.issues ?? [];
  if (issue) throwInvalidInput(`is invalid at ${issue.path.join('.')} (${issue.message}). ${REEXPORT_HINT}`);
  return value as unknown as Export;
}

/** Windows PowerShell's `>` writes UTF-16. The decoder drops the byte order mark. */
function decodeText(bytes: Buffer): string {
  return new TextDecoder(getBOMEncoding(bytes) ?? 'utf-8').decode(bytes);
}
