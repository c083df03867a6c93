import { LRUCache } from 'lru-cache';
import type { EntryMetadata } from '../../protocol/journal/entries.js';
import type { ConversationRecord } from '../../store/conversation.js';
import type { Journal } from '../../store/journal.js';

/** The entries after `previousEndSeq` up to `end`: a turn, or the part of a turn that a retry added. */
export interface TurnRange {
  previousEndSeq: number;
  end: EntryMetadata<'end'>;
}

const REPORTED_SEQ_KEY = 'longturn/reported';
/** Older `end` entries are assumed to predate telemetry, and are not reported. */
const MAX_AGE_MS = 24 * 3_600_000;

/** Reports each `end` entry on only one worker. It scans the journal, since clients also end turns but do not report. */
export class TurnEndReporter {
  readonly #scanCache = new LRUCache<string, { head: number; lastEndSeq: number }>({ max: 10_000 });

  constructor(
    private readonly journal: Journal,
    private readonly reportTurn: (conversation: ConversationRecord, range: TurnRange) => Promise<void>,
  ) {}

  /** Reports the `end` entries that no worker has reported yet, and returns the `seq` of the latest `end`. */
  async reportPending(conversation: ConversationRecord): Promise<number> {
    const { uuid, state, createdAt } = conversation;
    // Imported turns did not run here.
    const importedSeq = state.imported?.seq ?? 0;
    const { head, lastEndSeq } = this.#scanCache.get(uuid) ?? { head: importedSeq, lastEndSeq: importedSeq };
    if (state.head <= head) return lastEndSeq;
    const endEntries = await this.journal.readEntryMetadata(uuid, { types: ['end'], after: head, until: state.head });
    const newestEndSeq = endEntries.at(-1)?.seq ?? lastEndSeq;
    const reportedSeq = endEntries.length > 0 ? await this.#advanceReportedSeq(uuid, newestEndSeq) : newestEndSeq;
    this.#scanCache.set(uuid, { head: state.head, lastEndSeq: newestEndSeq });
    for (const [index, end] of endEntries.entries()) {
      // Entries older than `createdAt` are a fork's inherited history, which belongs to its source.
      if (end.seq <= reportedSeq || end.at < Math.max(createdAt, conversation.readAt - MAX_AGE_MS)) continue;
      await this.reportTurn(conversation, { previousEndSeq: endEntries[index - 1]?.seq ?? lastEndSeq, end });
    }
    return newestEndSeq;
  }

  /** Atomically raises the stored last reported `seq` to `seq`, and returns its previous value. */
  #advanceReportedSeq(uuid: string, seq: number): Promise<number> {
    return this.journal.storage(uuid, async (storage) => {
      const reportedSeq = Number((await storage.get(REPORTED_SEQ_KEY)) ?? 0);
      if (reportedSeq < seq) await storage.set(REPORTED_SEQ_KEY, String(seq));
      return reportedSeq;
    });
  }
}
