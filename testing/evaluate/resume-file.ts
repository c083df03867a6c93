import { appendFileSync, closeSync, createReadStream, openSync, rmSync } from 'node:fs';
import { dirname } from 'node:path';
import { createInterface } from 'node:readline';
import type { BetaMessage } from '@anthropic-ai/sdk/resources/beta';
import { LongturnError, getErrorMessage } from '../../protocol/errors.js';
import { Codec } from '../../store/codec.js';
import { createPrivateDirectory } from '../../store/private-directory.js';
import { resolveEncryptionKeys } from '../../store/settings.js';

const HEADER = 'longturn evaluation 1';

/** A reply, by the digest of its request. */
export interface SavedReply {
  key: string;
  usd: number;
  message: BetaMessage;
  hasBrokenCall?: boolean;
}

/** A Message Batch whose custom ids are `keys`. */
export interface SavedBatch {
  id: string;
  route: string;
  keys: string[];
}

/** An append-only log of what an evaluation has paid for, encrypted with the journal's keys if there are any. */
export class ResumeFile {
  readonly replies = new Map<string, SavedReply>();
  readonly batches: SavedBatch[] = [];
  readonly #codec = new Codec(resolveEncryptionKeys({}));
  #descriptor!: number;

  private constructor(private readonly path: string) {}

  static async open(path: string): Promise<ResumeFile> {
    const file = new ResumeFile(path);
    try {
      createPrivateDirectory(dirname(path));
      file.#descriptor = openSync(path, 'a', 0o600);
      if ((await file.#readRecords()) === 0) appendFileSync(file.#descriptor, HEADER);
      return file;
    } catch (error) {
      if (file.#descriptor !== undefined) file.close(false);
      throw new LongturnError('invalid_input', `${path} cannot be used as \`resumeFile\`: ${getErrorMessage(error)}`);
    }
  }

  /** Each record starts with a newline, so that one that a kill has truncated does not corrupt the next. */
  append(record: SavedReply | SavedBatch): void {
    appendFileSync(this.#descriptor, `\n${this.#codec.encode(record)}`);
  }

  close(shouldDelete: boolean): void {
    closeSync(this.#descriptor);
    if (shouldDelete) rmSync(this.path, { force: true });
  }

  /** Returns the number of lines. */
  async #readRecords(): Promise<number> {
    let lineCount = 0;
    for await (const line of createInterface({ input: createReadStream(this.path), crlfDelay: Infinity })) {
      if (lineCount++ === 0 && line !== HEADER) throw new Error('it has other content. Give the path of a new file.');
      const record = this.#decodeLine(line);
      if (record && 'keys' in record) this.batches.push(record);
      else if (record) this.replies.set(record.key, record);
    }
    return lineCount;
  }

  /** Undefined for the header, a truncated record, and one whose key is not configured. */
  #decodeLine(line: string): SavedReply | SavedBatch | undefined {
    try {
      return this.#codec.decode(line);
    } catch {
      return undefined;
    }
  }
}
