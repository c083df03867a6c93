import { LongturnError } from '../protocol/errors.js';
import { decryptBytes, decryptText, encryptBytes, encryptText } from './cipher.js';

const ENCRYPTED_PREFIX = 'enc:';

/** Encodes content for storage, as JSON or as `enc:<key id>:<base64 of IV, ciphertext and tag>`. */
export class Codec {
  readonly #keys = new Map<string, Buffer>();

  /** `keys` is `id:base64,id:base64`. The first encrypts; all decrypt. */
  constructor(keys = '') {
    for (const pair of keys.split(',').filter((part) => part.trim())) {
      const [, id, base64] = /^([\w.-]{1,32}):([\w+/=-]+)$/.exec(pair.trim()) ?? [];
      const key = Buffer.from(base64 ?? '', 'base64');
      if (!id || key.length !== 32 || this.#keys.has(id)) {
        const expectedFormat =
          'its own id, a colon and 32 bytes in base64, as from `echo "k1:$(openssl rand -base64 32)"`';
        throw new LongturnError('invalid_input', `Each of LONGTURN_ENCRYPTION_KEYS must be ${expectedFormat}.`);
      }
      this.#keys.set(id, key);
    }
  }

  get activeKeyId(): string | undefined {
    return this.#keys.keys().next().value;
  }

  encode(value: unknown): string {
    const json = JSON.stringify(value);
    const id = this.activeKeyId;
    if (id === undefined) return json;
    return `${ENCRYPTED_PREFIX}${id}:${encryptText(this.#keys.get(id)!, json).toString('base64')}`;
  }

  decode<Value>(stored: string): Value {
    return JSON.parse(stored.startsWith(ENCRYPTED_PREFIX) ? this.#decrypt(stored) : stored) as Value;
  }

  /** Returns the length of the key id in one byte, the key id and the encrypted `content`; or 0 and `content`. */
  encodeBytes(content: Uint8Array): Buffer {
    const id = this.activeKeyId ?? '';
    const body = id ? encryptBytes(this.#keys.get(id)!, content) : content;
    return Buffer.concat([Buffer.of(id.length), Buffer.from(id), body]);
  }

  /** Returns undefined if `stored` cannot be decrypted. */
  decodeBytes(stored: Buffer): Buffer | undefined {
    const bodyOffset = 1 + (stored[0] ?? 0);
    if (bodyOffset === 1) return stored.subarray(1);
    return decryptBytes(this.#getKey(stored.toString('latin1', 1, bodyOffset)), stored.subarray(bodyOffset));
  }

  #getKey(id: string): Buffer {
    const key = this.#keys.get(id);
    if (key) return key;
    throw new LongturnError(
      'wrong_key',
      `The journal is encrypted with key "${id}". Add it to LONGTURN_ENCRYPTION_KEYS.`,
    );
  }

  #decrypt(stored: string): string {
    const colonIndex = stored.indexOf(':', ENCRYPTED_PREFIX.length);
    const id = stored.slice(ENCRYPTED_PREFIX.length, colonIndex);
    const json = decryptText(this.#getKey(id), Buffer.from(stored.slice(colonIndex + 1), 'base64'));
    if (json !== undefined) return json;
    const message = `Key "${id}" does not open the journal's content. Check LONGTURN_ENCRYPTION_KEYS; if it is right, the content was altered.`;
    throw new LongturnError('wrong_key', message);
  }
}
