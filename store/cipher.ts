import { createCipheriv, createDecipheriv, randomBytes } from 'node:crypto';

const CIPHER = 'aes-256-gcm';
const IV_BYTES = 12;
const TAG_BYTES = 16;

/** Returns the IV, the ciphertext and the authentication tag. */
export function encryptBytes(key: Buffer, plaintext: Uint8Array): Buffer {
  const iv = randomBytes(IV_BYTES);
  const cipher = createCipheriv(CIPHER, key, iv);
  return Buffer.concat([iv, cipher.update(plaintext), cipher.final(), cipher.getAuthTag()]);
}

/** Returns undefined if `encrypted` was altered, or was encrypted with another key. */
export function decryptBytes(key: Buffer, encrypted: Buffer): Buffer | undefined {
  try {
    const decipher = createDecipheriv(CIPHER, key, encrypted.subarray(0, IV_BYTES), { authTagLength: TAG_BYTES });
    decipher.setAuthTag(encrypted.subarray(-TAG_BYTES));
    return Buffer.concat([decipher.update(encrypted.subarray(IV_BYTES, -TAG_BYTES)), decipher.final()]);
  } catch {
    return undefined;
  }
}

export function encryptText(key: Buffer, text: string): Buffer {
  return encryptBytes(key, Buffer.from(text));
}

export function decryptText(key: Buffer, encrypted: Buffer): string | undefined {
  return decryptBytes(key, encrypted)?.toString();
}
