import { createHash } from 'node:crypto';
import { sql } from 'kysely';
import pMap, { pMapIterable } from 'p-map';
import { LongturnError } from '../../protocol/errors.js';
import type { Block } from '../../protocol/files/manifest.js';
import type { Journal } from '../journal.js';
import type { Tables } from '../schema.js';
import { resolveFileStore, type Settings } from '../settings.js';
import { Bucket } from './bucket.js';

/** A pack expires after this time unless its snapshot is committed. */
const UPLOAD_LIFETIME_MS = 24 * 3_600_000;
/** Two blocks of a pack are read in one request if at most this many bytes are between them. */
const MAX_GAP_BYTES = 64 * 1024;
const CONCURRENT_REQUESTS = 8;
const DELETE_PAGE_SIZE = 32;

type PackIdentity = Pick<Tables['longturn_file_packs'], 'id' | 'snapshot' | 'conversation'>;

interface PackRange {
  pack: string;
  start: number;
  end: number;
  blocks: Block[];
}

export function hashBlock(content: Uint8Array): string {
  return createHash('sha256').update(content).digest('base64url');
}

/**
 * Stores file content, in the journal or in a bucket. A pack concatenates blocks that one snapshot added, so that small
 * files share a request. The journal has a row for each pack, wherever its data is.
 */
export class PackStore {
  readonly bucket?: Bucket;

  constructor(
    readonly journal: Journal,
    settings: Pick<Settings, 'fileStore'>,
  ) {
    const url = resolveFileStore(settings);
    if (url) this.bucket = new Bucket(url);
  }

  /** Idempotent. The row is written first, so that an interrupted upload leaves no untracked object. */
  async writePack(pack: PackIdentity, data: Buffer): Promise<void> {
    const { journal, bucket } = this;
    await journal.backend.transact(async (db) => {
      const inserted = await db
        .insertInto('longturn_file_packs')
        .values({ ...pack, location: bucket?.location ?? null, expires_at: journal.getTimeSql(UPLOAD_LIFETIME_MS) })
        .onConflict((conflict) => conflict.doNothing())
        .returning('id')
        .executeTakeFirst();
      if (inserted && !bucket) await db.insertInto('longturn_file_content').values({ id: pack.id, data }).execute();
    });
    await bucket?.putObject(pack.id, data);
  }

  /** Yields the verified content of each block, in order, and reads ahead by a bounded amount. */
  async *readBlocks(blocks: readonly Block[]): AsyncGenerator<Buffer, undefined> {
    const readRange = async (range: PackRange) => ({ ...range, data: await this.#readRange(range) });
    for await (const range of pMapIterable(groupIntoRanges(blocks), readRange, { concurrency: CONCURRENT_REQUESTS })) {
      for (const [hash, pack, offset, length] of range.blocks) {
        const stored = range.data.subarray(offset - range.start, offset - range.start + length);
        const content = this.journal.codec.decodeBytes(stored);
        if (!content || hashBlock(content) !== hash)
          throw new LongturnError(
            'file_store_unavailable',
            `The file content in pack ${pack} does not match its hash.`,
          );
        yield content;
      }
    }
  }

  /** Makes the packs of `snapshot` expire now, unless it was committed. */
  async expireUpload(snapshot: string): Promise<void> {
    await this.journal.backend.transact((db) =>
      db
        .updateTable('longturn_file_packs')
        .set({ expires_at: 0 })
        .where('snapshot', '=', snapshot)
        .where('expires_at', 'is not', null)
        .execute(),
    );
  }

  /** Deletes the expired packs, except those in a bucket that this process is not configured with. */
  async deleteExpiredPacks(signal?: AbortSignal): Promise<void> {
    const { journal, bucket } = this;
    while (!signal?.aborted) {
      const packs = await journal.db
        .selectFrom('longturn_file_packs')
        .select(['id', 'location'])
        .where('expires_at', '<=', journal.getTimeSql())
        .where((eb) => eb.or([eb('location', 'is', null), eb('location', '=', bucket?.location ?? '')]))
        .limit(DELETE_PAGE_SIZE)
        .execute();
      if (packs.length === 0) return;
      const objects = packs.filter(({ location }) => location !== null);
      await pMap(objects, ({ id }) => bucket!.deleteObject(id), { concurrency: CONCURRENT_REQUESTS });
      const ids = packs.map(({ id }) => id);
      await journal.backend.transact(async (db) => {
        for (const table of ['longturn_file_packs', 'longturn_file_content'] as const)
          await db.deleteFrom(table).where('id', 'in', ids).execute();
      });
    }
  }

  async #readRange({ pack, start, end }: PackRange): Promise<Buffer> {
    const row = await this.journal.db
      .selectFrom('longturn_file_packs as p')
      .leftJoin('longturn_file_content as c', 'c.id', 'p.id')
      .select('p.location')
      .select(
        sql<Buffer | null>`substr(c.data, cast(${start + 1} as integer), cast(${end - start} as integer))`.as('data'),
      )
      .where('p.id', '=', pack)
      .executeTakeFirst();
    if (row?.data) return row.data;
    if (row && row.location === this.bucket?.location) return this.bucket.readRange(pack, start, end - start);
    const message = row?.location
      ? `The file content is in ${row.location}. Set \`fileStore\` (LONGTURN_FILE_STORE) to that bucket and prefix.`
      : `The journal has no pack ${pack}; its conversation may have been deleted.`;
    throw new LongturnError('file_store_unavailable', message);
  }
}

function groupIntoRanges(blocks: readonly Block[]): PackRange[] {
  const ranges: PackRange[] = [];
  for (const block of blocks) {
    const [, pack, offset, length] = block;
    let range = ranges.at(-1);
    if (range?.pack !== pack || offset < range.start || offset > range.end + MAX_GAP_BYTES)
      ranges.push((range = { pack, start: offset, end: offset, blocks: [] }));
    range.end = Math.max(range.end, offset + length);
    range.blocks.push(block);
  }
  return ranges;
}
