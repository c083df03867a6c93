import { z } from 'zod';
import { checkJsonContentType, parseJson, readChunks } from '../body.js';
import { HttpError } from '../errors.js';
import { name } from '../schemas.js';

/** The whole body may be this many times `maxBodyBytes`, which applies to the part that is kept. */
const HISTORY_SIZE_FACTOR = 16;
const [QUOTE, BACKSLASH, COMMA, OPEN_BRACKET, CLOSE_BRACKET, OPEN_BRACE, CLOSE_BRACE] = Buffer.from('"\\,[]{}');

export const chatRequest = z.strictObject({
  id: name,
  messages: z
    .array(z.unknown())
    .min(1)
    .describe('UI messages. Only the last one is read, or the assistant message that `messageId` names.'),
  trigger: z.enum(['submit-message', 'regenerate-message']).optional(),
  messageId: z.string().max(300).optional(),
  agent: name.optional().describe('Needed to start a conversation.'),
  ifBusy: z.enum(['queue', 'interrupt', 'reject']).optional(),
});

export type ChatRequest = z.infer<typeof chatRequest>;

/**
 * The stock transport sends the whole history with each request, so a long chat would outgrow `maxBytes`. This parses
 * the body without as many of the first elements of its array as it takes to stay within that limit.
 */
export async function readChatRequest(request: Request, maxBytes: number): Promise<unknown> {
  checkJsonContentType(request);
  const scanner = new ArrayScanner();
  // The bytes up to the array's first element, its complete elements, and the bytes after those.
  const [prefix, elements, suffix] = [new ByteList(), new ByteList(), new ByteList()];
  for await (const chunk of readChunks(request, maxBytes * HISTORY_SIZE_FACTOR)) {
    const { arrayStart, lastElementStart } = scanner.scan(chunk);
    let offset = 0;
    for (const [list, end] of [
      [prefix, arrayStart],
      [elements, lastElementStart],
    ] as const) {
      if (end === undefined) continue;
      for (const bytes of [...suffix.takeAll(), chunk.subarray(offset, end)]) list.add(bytes);
      offset = end;
    }
    suffix.add(chunk.subarray(offset));
    if (prefix.byteCount + suffix.byteCount > maxBytes)
      throw new HttpError('too_large', `The body is over ${maxBytes} bytes without its earlier messages.`);
    if (prefix.byteCount + elements.byteCount + suffix.byteCount > maxBytes) elements.takeAll();
  }
  return parseJson(
    new TextDecoder().decode(Buffer.concat([prefix, elements, suffix].flatMap((list) => list.takeAll()))),
  );
}

/**
 * Ignores the body, in which the AI SDK's guide posts the partial message. A request with no body has no content type,
 * so `Origin`, which a browser adds to each POST, and `Sec-Fetch-Site` are its CSRF protection.
 */
export function readStopRequest(request: Request): Promise<unknown> {
  const { headers } = request;
  const fetchSite = headers.get('sec-fetch-site');
  const isSameOrigin = fetchSite ? fetchSite === 'same-origin' : !headers.has('origin');
  if (headers.has('content-type') || !isSameOrigin) checkJsonContentType(request);
  return Promise.resolve({});
}

class ByteList {
  byteCount = 0;
  readonly #chunks: Uint8Array[] = [];

  add(chunk: Uint8Array): void {
    this.#chunks.push(chunk);
    this.byteCount += chunk.length;
  }

  takeAll(): Uint8Array[] {
    this.byteCount = 0;
    return this.#chunks.splice(0);
  }
}

/** Finds the elements of the first array that is a field of a JSON object, in the chunks of its text. */
class ArrayScanner {
  #depth = 0;
  #isInString = false;
  #isEscaped = false;
  #phase: 'before' | 'inside' | 'after' = 'before';

  /** Returns the offsets in `chunk` after the array's opening bracket and after its last comma, if `chunk` has them. */
  scan(chunk: Uint8Array): { arrayStart?: number; lastElementStart?: number } {
    let arrayStart: number | undefined;
    let lastElementStart: number | undefined;
    for (let index = 0; index < chunk.length && this.#phase !== 'after'; index++) {
      const byte = chunk[index];
      if (this.#isEscaped) this.#isEscaped = false;
      else if (byte === QUOTE) this.#isInString = !this.#isInString;
      else if (this.#isInString) this.#isEscaped = byte === BACKSLASH;
      else if (byte === OPEN_BRACKET || byte === OPEN_BRACE) {
        if (++this.#depth === 2 && byte === OPEN_BRACKET) [this.#phase, arrayStart] = ['inside', index + 1];
      } else if (byte === CLOSE_BRACKET || byte === CLOSE_BRACE) {
        if (--this.#depth === 1 && this.#phase === 'inside') this.#phase = 'after';
      } else if (byte === COMMA && this.#depth === 2 && this.#phase === 'inside') lastElementStart = index + 1;
    }
    return { arrayStart, lastElementStart };
  }
}
