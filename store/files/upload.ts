import { randomBytes } from 'node:crypto';
import type { Block, Manifest, RegularFile } from '../../protocol/files/manifest.js';
import { hashBlock, type PackStore } from './packs.js';

/** Files are hashed in blocks of this size, so that an append stores only the last blocks. Stored hashes depend on it. */
export const BLOCK_BYTES = 1024 * 1024;
/** A pack is written once it has this size. */
const PACK_BYTES = 1024 * 1024;
const CONCURRENT_WRITES = 4;

/** The content that one snapshot adds. It is written before the snapshot's commit, and expires without that commit. */
export class Upload {
  /** The id of the snapshot. */
  readonly id = randomBytes(12).toString('hex');
  packCount = 0;
  #blocksByHash?: Map<string, Block>;
  #buffers: Uint8Array[] = [];
  #bufferedBytes = 0;
  readonly #writes: Promise<void>[] = [];

  constructor(
    private readonly packs: PackStore,
    private readonly conversationUuid: string,
    /** A committed manifest of the conversation. Its blocks are referenced instead of stored again. */
    private readonly base: Manifest,
    private readonly retryWrite = (write: () => Promise<void>) => write(),
  ) {}

  /** The caller must not modify `content` afterwards. */
  async addBlock(content: Uint8Array): Promise<Block> {
    const hash = hashBlock(content);
    const existing = (this.#blocksByHash ??= indexBlocks(this.base)).get(hash);
    if (existing) return existing;
    const stored = this.packs.journal.codec.encodeBytes(content);
    const block: Block = [hash, this.#getPackId(), this.#bufferedBytes, stored.length];
    this.#blocksByHash.set(hash, block);
    this.#buffers.push(stored);
    this.#bufferedBytes += stored.length;
    if (this.#bufferedBytes >= PACK_BYTES) this.#startPackWrite();
    if (this.#writes.length >= CONCURRENT_WRITES) await this.#writes.shift();
    return block;
  }

  /** Splits `chunks`, which may have any sizes, into blocks and adds them. */
  async addContent(
    chunks: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
  ): Promise<Pick<RegularFile, 'size' | 'blocks'>> {
    const blocks: Block[] = [];
    let parts: Uint8Array[] = [];
    let size = 0;
    for await (const chunk of chunks) {
      for (let offset = 0; offset < chunk.length;) {
        const part = chunk.subarray(offset, offset + BLOCK_BYTES - (size % BLOCK_BYTES));
        parts.push(part);
        offset += part.length;
        size += part.length;
        if (size % BLOCK_BYTES !== 0) continue;
        blocks.push(await this.addBlock(Buffer.concat(parts)));
        parts = [];
      }
    }
    if (parts.length > 0) blocks.push(await this.addBlock(Buffer.concat(parts)));
    return { size, blocks };
  }

  /** Resolves when every block is durable. */
  async flush(): Promise<void> {
    if (this.#buffers.length > 0) this.#startPackWrite();
    await Promise.all(this.#writes);
  }

  /** Deletes the packs unless the snapshot was committed. Never throws: packs that remain expire later. */
  async discard(): Promise<void> {
    if (this.packCount === 0) return;
    await Promise.allSettled(this.#writes);
    await this.packs
      .expireUpload(this.id)
      .then(() => this.packs.deleteExpiredPacks())
      .catch(() => {});
  }

  #getPackId(): string {
    return `${this.id}-${this.packCount}`;
  }

  #startPackWrite(): void {
    const pack = { id: this.#getPackId(), snapshot: this.id, conversation: this.conversationUuid };
    const data = Buffer.concat(this.#buffers);
    this.#buffers = [];
    this.#bufferedBytes = 0;
    this.packCount++;
    const write = this.retryWrite(() => this.packs.writePack(pack, data));
    // `addBlock` or `flush` reports the error.
    write.catch(() => {});
    this.#writes.push(write);
  }
}

function indexBlocks(manifest: Manifest): Map<string, Block> {
  const blocksByHash = new Map<string, Block>();
  for (const node of manifest.values())
    if (node.type === 'file') for (const block of node.blocks) blocksByHash.set(block[0], block);
  return blocksByHash;
}
