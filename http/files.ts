// A conversation's files are tool results, so every route here needs `inspect`.
import { z } from 'zod';
import type { FileSnapshot } from '../client/index.js';
import { decodePath, encodePath, normalizePath } from '../protocol/files/paths.js';
import { defineInspectEndpoint, type RequestContext } from './endpoint.js';
import { HttpError } from './errors.js';

const step = z
  .string()
  .regex(/^\d{1,9}$/, 'Expected the number of a step.')
  .transform(Number)
  .optional();
const snapshotQuery = z.strictObject({
  step: step.describe('The files as this step left them. Default: the latest.'),
  path: z.string().optional(),
});
const entryFields = {
  path: z.string(),
  encodedPath: z.string().describe("The path's bytes, percent-encoded, to use as `path` in a URL."),
  type: z.enum(['file', 'directory', 'symlink']),
  size: z.number(),
};

export const FILE_ENDPOINTS = [
  defineInspectEndpoint('/conversations/{id}/files', {
    operationId: 'listFiles',
    summary: 'The files, directories and symbolic links of the workspace, or only the one at `path`',
    query: snapshotQuery,
    responseSchema: z.array(z.object({ ...entryFields, mode: z.number(), target: z.string().optional() })),
    async handle({ scoped, params, query, http }) {
      const snapshot = await (await scoped.open(params.id)).openFiles({ step: query.step });
      const path = readPathParameter(http);
      return (path === undefined ? snapshot.listFiles() : [snapshot.findFile(path) ?? []].flat()).map(addEncodedPath);
    },
  }),

  defineInspectEndpoint('/conversations/{id}/files/changes', {
    operationId: 'listFileChanges',
    summary: 'What each step added, modified and deleted',
    query: z.strictObject({ step: step.describe('Only the changes of this step.') }),
    responseSchema: z.array(
      z.object({ ...entryFields, step: z.number(), change: z.enum(['added', 'modified', 'deleted']) }),
    ),
    handle: async ({ scoped, params, query }) =>
      (await (await scoped.open(params.id)).listFileChanges(query)).map(addEncodedPath),
  }),

  defineInspectEndpoint('/conversations/{id}/files/content', {
    operationId: 'downloadFile',
    summary: 'The bytes of the file at `path`, as an attachment',
    query: snapshotQuery,
    mediaType: 'application/octet-stream',
    responseSchema: z.string().meta({ format: 'binary' }),
    async handle({ scoped, params, query, http, handleError }) {
      const snapshot = await (await scoped.open(params.id)).openFiles({ step: query.step });
      const path = readPathParameter(http);
      if (path === undefined) throw new HttpError('invalid_input', 'The query needs `path`.');
      return createDownload(snapshot, path, handleError);
    },
  }),
];

/** A file name need not be UTF-8, so `path` is decoded from the URL's bytes. */
function readPathParameter({ req }: RequestContext['http']): string | undefined {
  const encodedPath = /[?&]path=([^&]*)/.exec(new URL(req.url).search)?.[1];
  return encodedPath === undefined
    ? undefined
    : normalizePath(decodePath(decodePercents(encodedPath.replaceAll('+', ' '))));
}

function addEncodedPath<Entry extends { path: string }>(entry: Entry): Entry & { encodedPath: string } {
  return { ...entry, encodedPath: encodePercents(encodePath(entry.path)) };
}

function encodePercents(bytes: Buffer): string {
  const encodeByte = (character: string) => `%${character.charCodeAt(0).toString(16).toUpperCase().padStart(2, '0')}`;
  return bytes.toString('latin1').replace(/[^\w./-]/g, encodeByte);
}

/** `text` is ASCII, as a parsed URL's query is. */
function decodePercents(text: string): Buffer {
  const decodeByte = (_match: string, hex: string) => String.fromCharCode(Number.parseInt(hex, 16));
  return Buffer.from(text.replace(/%([\da-f]{2})/gi, decodeByte), 'latin1');
}

/** The model wrote the content, so no header lets a browser render it, run it or embed it in another site. */
export async function createDownload(
  snapshot: FileSnapshot,
  path: string,
  handleError: RequestContext['handleError'],
): Promise<Response> {
  const { size, chunks } = snapshot.openFile(path);
  // Read ahead by one chunk, so that an unreachable store gives an error status and not a truncated body.
  let next = await chunks.next();
  const body = new ReadableStream<Uint8Array>({
    async pull(controller) {
      if (next.done) return controller.close();
      controller.enqueue(next.value);
      next = await chunks.next().catch((error: unknown) => Promise.reject(new Error(handleError(error).message)));
    },
    cancel: async () => void (await chunks.return(undefined)),
  });
  const name = path.slice(path.lastIndexOf('/') + 1).replace(/[\p{C}\\]/gu, '_');
  const headers = {
    'content-type': 'application/octet-stream',
    'content-length': String(size),
    'content-disposition': `attachment; filename="${name.replace(/[^\w .-]/g, '_')}"; filename*=UTF-8''${encodePercents(Buffer.from(name))}`,
    'content-security-policy': "default-src 'none'; sandbox",
    'cross-origin-resource-policy': 'same-origin',
  };
  return new Response(body, { headers });
}
