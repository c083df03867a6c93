import type { Journal } from '../journal.js';
import type { Settings } from '../settings.js';
import { PackStore } from './packs.js';
import { SnapshotStore } from './snapshots.js';

/** The files of a journal's conversations: `snapshots` holds their paths and modes, and `packs` their content. */
export interface FileStore {
  snapshots: SnapshotStore;
  packs: PackStore;
}

/** Performs no I/O. Throws `invalid_input` if the setting `fileStore` is malformed. */
export function createFileStore(journal: Journal, settings: Pick<Settings, 'fileStore'>): FileStore {
  return { snapshots: new SnapshotStore(), packs: new PackStore(journal, settings) };
}
