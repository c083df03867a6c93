// A step in SQL costs several times what its activities do, and nothing here needs durability or listings.
import type { Entry, EntryType } from '../../protocol/journal/entries.js';
import { updateCommitIds, type HistoryPosition } from '../../store/commit-ids.js';
import type { CompiledQueries } from '../../store/compiled-queries.js';
import type { ConversationRecord } from '../../store/conversation.js';
import { Journal, openScratchJournal } from '../../store/journal.js';
import type { EntryFilter } from '../../store/queries.js';
import { Change, Transaction } from '../../store/transaction.js';

interface StoredConversation {
  record: ConversationRecord;
  /** Each read parses it, since a change updates its state in place. */
  stateJson: string;
  entriesBySeq: Map<number, Entry>;
  /** By the id of a call or a message. */
  entriesByRef: Map<string, Entry[]>;
}

const getRef = (entry: Entry) => ('call' in entry ? entry.call : 'id' in entry ? entry.id : undefined);

/** A journal whose conversations and entries are plain objects. Its other tables, such as tool storage, are in SQLite's memory. */
export class MemoryJournal extends Journal {
  readonly #conversationsById = new Map<string, StoredConversation>();
  readonly #conversationsByUuid = new Map<string, StoredConversation>();
  #lastTransaction: Promise<unknown> = Promise.resolve();

  static async open(): Promise<MemoryJournal> {
    const journal = await openScratchJournal();
    return new MemoryJournal(journal.id, journal.name, journal.backend, journal.codec, () => journal.close());
  }

  override transaction<Result>(work: (tx: Transaction) => Result | Promise<Result>): Promise<Result> {
    const committed = this.#lastTransaction.then(async () => {
      const tx = new MemoryTransaction(this, this.compiled);
      const result = await work(tx);
      for (const change of tx.changes.values()) this.#commitChange(change, tx.commitId);
      return result;
    });
    this.#lastTransaction = committed.catch(() => {});
    return committed;
  }

  override async findConversation(id: string): Promise<ConversationRecord | undefined> {
    const stored = this.#conversationsById.get(id);
    return stored && { ...stored.record, state: JSON.parse(stored.stateJson), readAt: Date.now() };
  }

  override async readEntries<Type extends EntryType>(
    uuid: string,
    filter: EntryFilter<Type> = {},
  ): Promise<Entry<Type>[]> {
    const {
      after = 0,
      until = Infinity,
      seqs,
      types,
      turn,
      ref,
      refs = ref === undefined ? undefined : [ref],
    } = filter;
    const { entriesBySeq, entriesByRef, record } = this.#conversationsByUuid.get(uuid)!;
    const listRange = () =>
      Array.from({ length: Math.min(until, record.state.head) - after }, (_, index) => after + index + 1);
    const candidates = refs
      ? [...new Set(refs)].flatMap((id) => entriesByRef.get(id) ?? [])
      : [...new Set(seqs ?? listRange())].flatMap((seq) => entriesBySeq.get(seq) ?? []);
    return candidates
      .filter(({ seq }) => seq > after && seq <= until && (seqs?.includes(seq) ?? true))
      .filter((entry) => (turn ?? entry.turn) === entry.turn && (types?.includes(entry.type as Type) ?? true))
      .sort((a, b) => (filter.newestFirst ? b.seq - a.seq : a.seq - b.seq))
      .slice(0, filter.limit) as Entry<Type>[];
  }

  override readonly readEntryMetadata = this.readEntries as Journal['readEntryMetadata'];

  override async *readHistory<Type extends EntryType>(
    uuid: string,
    types: readonly Type[],
    start: HistoryPosition,
    end: HistoryPosition,
  ) {
    yield await this.readEntries(uuid, { types, after: start.seq, until: end.seq });
  }

  deleteConversation({ id, uuid }: ConversationRecord): void {
    this.#conversationsById.delete(id);
    this.#conversationsByUuid.delete(uuid);
  }

  #commitChange(change: Change, commitId: string): void {
    const { conversation: record, entries, state, now } = change;
    const previous = this.#conversationsById.get(record.id);
    if (previous && entries.length === 0) return;
    Object.assign(record, { commitIds: updateCommitIds(record.commitIds, state, commitId), updatedAt: now });
    const { entriesBySeq = new Map(), entriesByRef = new Map() }: Partial<StoredConversation> = previous ?? {};
    for (const newEntry of entries) {
      const source = 'source' in newEntry && newEntry.source && entriesBySeq.get(newEntry.source);
      const entry = (source && 'content' in source ? { ...newEntry, content: source.content } : newEntry) as Entry;
      if (entry.type === 'context') record.context = entry.content.context;
      entriesBySeq.set(entry.seq, entry);
      const ref = getRef(entry);
      if (ref !== undefined && !entriesByRef.get(ref)?.push(entry)) entriesByRef.set(ref, [entry]);
    }
    const stored = { record, stateJson: JSON.stringify(state), entriesBySeq, entriesByRef };
    this.#conversationsById.set(record.id, stored);
    this.#conversationsByUuid.set(record.uuid, stored);
    for (const listener of this.onCommit) listener(change);
  }
}

class MemoryTransaction extends Transaction {
  constructor(
    private readonly journal: MemoryJournal,
    compiled: CompiledQueries,
  ) {
    super(journal.db, journal.codec, compiled, false);
  }

  override readonly findConversation: Journal['findConversation'] = (id) => this.journal.findConversation(id);
  override readonly readEntries: Journal['readEntries'] = (uuid, filter) => this.journal.readEntries(uuid, filter);
  override readonly readEntryMetadata: Journal['readEntryMetadata'] = (uuid, filter) =>
    this.journal.readEntryMetadata(uuid, filter);

  override async tryLock(id: string): Promise<Change | undefined> {
    const conversation = this.changes.has(id) ? undefined : await this.journal.findConversation(id);
    if (conversation) this.changes.set(id, new Change(conversation));
    return this.changes.get(id);
  }
}
