import { HttpError } from './errors.js';
import { checkIntegerPrecision } from './numbers.js';

export async function readJson(request: Request, maxBytes: number): Promise<unknown> {
  checkJsonContentType(request);
  return parseJson(new TextDecoder().decode(await readBody(request, maxBytes)), checkIntegerPrecision);
}

/** CSRF protection: a cross-site form or a `fetch` without preflight cannot send this content type. */
export function checkJsonContentType({ headers }: Request): void {
  if (!/^application\/json\s*(;[^,]*)?$/i.test(headers.get('content-type') ?? ''))
    throw new HttpError('not_json', 'Send the header `Content-Type: application/json`.');
}

export function parseJson(json: string, checkText?: (json: string) => void): unknown {
  try {
    const value: unknown = JSON.parse(json || '{}');
    checkText?.(json);
    return value;
  } catch (error) {
    throw error instanceof HttpError ? error : new HttpError('invalid_input', 'The body is not JSON.');
  }
}

export async function readBody(request: Request, maxBytes: number): Promise<Buffer> {
  const chunks: Uint8Array[] = [];
  for await (const chunk of readChunks(request, maxBytes)) chunks.push(chunk);
  return Buffer.concat(chunks);
}

/** Hono's `bodyLimit` is unusable here: it copies the request, which throws on Node 24 for Next.js's request proxy. */
export async function* readChunks({ headers, body }: Request, maxBytes: number): AsyncGenerator<Uint8Array> {
  const checkSize = (byteCount: number) => {
    if (byteCount > maxBytes) throw new HttpError('too_large', `The body is over ${maxBytes} bytes.`);
  };
  checkSize(Number(headers.get('content-length')));
  let byteCount = 0;
  try {
    // Cancelling would close the connection before the 413 is sent.
    for await (const chunk of body?.values({ preventCancel: true }) ?? []) {
      checkSize((byteCount += chunk.length));
      yield chunk;
    }
  } catch (error) {
    throw error instanceof HttpError ? error : new HttpError('invalid_input', 'The body could not be read.');
  }
}
