// Streams the records of a JSON or JSON Lines file: its top-level values, with each top-level array as its elements.
import { createReadStream } from 'node:fs';
import { getBOMEncoding, TextDecoder } from '@exodus/bytes/encoding.js';
import { getErrorMessage, LongturnError } from '../../protocol/errors.js';
import { MAX_HISTORY_CHARS } from './history.js';
import { parseJsonExactly } from '../../protocol/json.js';

export interface JsonRecord {
  value: Record<string, unknown>;
  /** The line on which it starts. */
  line: number;
  charCount: number;
  /** The number of top-level arrays that have started, up to the record. */
  arrayCount: number;
}

/** Memory is bounded by the largest record. Throws `invalid_input` at the first syntax error. */
export async function* readJsonRecords(path: string): AsyncGenerator<JsonRecord> {
  const splitter = new RecordSplitter(path);
  for await (const text of readText(path)) yield* splitter.write(text);
  splitter.end();
}

async function* readText(path: string): AsyncGenerator<string> {
  let decoder: InstanceType<typeof TextDecoder> | undefined;
  try {
    for await (const bytes of (path === '-' ? process.stdin : createReadStream(path)) as AsyncIterable<Buffer>)
      yield (decoder ??= new TextDecoder(getBOMEncoding(bytes) ?? 'utf-8', { fatal: true })).decode(bytes, {
        stream: true,
      });
    yield decoder?.decode() ?? '';
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    const reason =
      error instanceof TypeError ? 'it is not UTF-8 text' : code === 'ENOENT' ? 'no such file' : getErrorMessage(error);
    throw new LongturnError('invalid_input', `Cannot read ${path}: ${reason}.`);
  }
}

const STRING_DELIMITERS = /["\\\n]/g;
const RECORD_DELIMITERS = /["{}\n]/g;
/** Commas and Ctrl-Z, which ends a DOS file, carry no information between records. */
const SIGNIFICANT_CHARS = /[^\s,\cZ]|\n/g;

/** Finds only where each record starts and ends. `JSON.parse` validates it, and is faster than a streaming parser. */
class RecordSplitter {
  #line = 1;
  #arrayCount = 0;
  #isInArray = false;
  #isInString = false;
  /** The number of characters to skip in the next chunk, after a backslash that ends this one. */
  #skipCount = 0;
  #record?: { line: number; text: string; depth: number };

  constructor(private readonly path: string) {}

  *write(text: string): Generator<JsonRecord> {
    let start = 0;
    let index = this.#skipCount;
    for (;;) {
      const pattern = this.#isInString ? STRING_DELIMITERS : this.#record ? RECORD_DELIMITERS : SIGNIFICANT_CHARS;
      pattern.lastIndex = index;
      const match = pattern.exec(text);
      if (!match) break;
      const [char] = match;
      index = match.index + (char === '\\' ? 2 : 1);
      if (char === '\n' && this.#isInString) this.#reject(this.#line, 'a string does not end on its line');
      if (char === '\n') this.#line++;
      else if (!this.#record) [start, this.#record] = [match.index, this.#startRecord(char)];
      else if (char === '"') this.#isInString = !this.#isInString;
      else if (char === '{') this.#record.depth++;
      else if (char === '}' && --this.#record.depth === 0) yield this.#endRecord(text.slice(start, index));
    }
    this.#skipCount = Math.max(0, index - text.length);
    if (this.#record && (this.#record.text += text.slice(start)).length > MAX_HISTORY_CHARS)
      this.#reject(
        this.#record.line,
        `the object that starts here is over ${MAX_HISTORY_CHARS / 1e6} MB, or is not closed`,
      );
  }

  end(): void {
    if (this.#record) this.#reject(this.#record.line, 'the object that starts here is not closed');
    if (this.#isInArray) this.#reject(this.#line, 'the file ends inside an array');
  }

  #startRecord(char: string) {
    if (char === '{') return { line: this.#line, text: '', depth: 1 };
    if (char !== (this.#isInArray ? ']' : '['))
      this.#reject(this.#line, `expected a JSON object; got ${JSON.stringify(char)}`);
    this.#isInArray = !this.#isInArray;
    if (this.#isInArray) this.#arrayCount++;
    return undefined;
  }

  #endRecord(lastText: string): JsonRecord {
    const { line, text } = this.#record!;
    this.#record = undefined;
    try {
      const json = text + lastText;
      return {
        value: parseJsonExactly(json) as JsonRecord['value'],
        line,
        charCount: json.length,
        arrayCount: this.#arrayCount,
      };
    } catch (error) {
      return this.#reject(line, `the object that starts here is not valid JSON (${getErrorMessage(error)})`);
    }
  }

  #reject(line: number, problem: string): never {
    throw new LongturnError('invalid_input', `${this.path}, line ${line}: ${problem}.`);
  }
}
