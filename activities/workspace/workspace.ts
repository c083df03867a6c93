import { chmodSync, lstatSync, mkdirSync, opendirSync, realpathSync, rmSync } from 'node:fs';
import { resolve } from 'node:path';
import type { Agent, ManagedWorkspace } from '../../agent/types.js';
import { diffManifests, EMPTY_MANIFEST, isSameNode, type PathChange } from '../../protocol/files/manifest.js';
import { DEFAULT_FILE_OPTIONS, FileLimitError, type FileOptions } from '../../protocol/files/options.js';
import type { State } from '../../protocol/journal/state.js';
import type { ConversationRecord } from '../../store/conversation.js';
import { Upload } from '../../store/files/upload.js';
import { getMigrationTime } from '../../store/migrations.js';
import type { Change, Transaction } from '../../store/transaction.js';
import { retryCommit, updateConversation } from '../retries.js';
import type { Runtime } from '../runtime.js';
import { ConfinedDirectory } from './directory.js';
import { readMarker, writeMarker } from './marker.js';
import { describeOmissions, describeRestore, describeSaveFailure, DISCARDED_NOTICE } from './notices.js';
import { restoreDirectory } from './restore.js';
import { scanForCommit, scanForComparison, type DiskState, type ScanResult } from './scan.js';

/** The workspace's part of a call's result. */
export interface SavedWorkspace {
  notices: string[];
  isError: boolean;
  /** Call it in the transaction that records the result. */
  commit(tx: Transaction, change: Change): Promise<void>;
  /** Call it afterwards, with the committed state if the result was recorded. */
  finish(state: State | undefined): Promise<void>;
}

const EMPTY_DISK: DiskState = { manifest: EMPTY_MANIFEST, statCache: new Map() };

export function getManagedWorkspaces(agent: Agent): ManagedWorkspace[] {
  return [...agent.tools.values()].flatMap(({ managedWorkspace }) => managedWorkspace ?? []);
}

/** The tools share the files, so the `files` option of one applies to all. */
export function getFileOptions(agent: Agent): Required<FileOptions> {
  const entries = getManagedWorkspaces(agent).flatMap(({ options }) => Object.entries(options));
  return { ...DEFAULT_FILE_OPTIONS, ...Object.fromEntries(entries.filter(([, value]) => value !== undefined)) };
}

/** A conversation's directory on this worker, during one call. Use it only within `runExclusively` for `path`. */
export class Workspace {
  readonly #options: Required<FileOptions>;
  readonly #notices: string[] = [];
  #base = EMPTY_DISK;
  #upload?: Upload;
  /** The `upload` in the marker. Undefined for a directory that could not be adopted, and so has no marker. */
  #markedUpload?: string;
  /** The path that the tools show to the model. */
  #realPath?: string;

  static getPath(root: string, uuid: string): string {
    return resolve(root, uuid);
  }

  constructor(
    private readonly runtime: Runtime,
    private readonly agent: Agent,
    private readonly conversation: ConversationRecord,
    private readonly path: string,
  ) {
    this.#options = getFileOptions(agent);
  }

  /** The other paths that the directory had in earlier calls. Read it after `restore`. */
  get aliases(): string[] {
    return (this.conversation.state.workspacePaths ?? []).filter((path) => path !== this.#realPath);
  }

  /** Makes the directory hold the conversation's current snapshot. */
  async restore(): Promise<void> {
    const { runtime, conversation, path } = this;
    const known = runtime.workspaces.states.get(path);
    const lastCall = known?.lastCall;
    if (known) known.lastCall = undefined;
    const wasCreated = createDirectory(path);
    this.#realPath = realpathSync(path);
    if (wasCreated) await this.#closeSessions(true);
    const isEmpty = isEmptyDirectory(path);
    if (!isEmpty && !(await this.#adoptIfWithinLimits())) return void (this.#upload = this.#createUpload(EMPTY_DISK));

    const marker = readMarker(path);
    const { snapshot = null, callSnapshot } = conversation.state.files ?? {};
    const target = await runtime.files.snapshots.loadManifest(
      runtime.journal,
      conversation.uuid,
      snapshot ?? undefined,
    );
    // Then the directory has no uncommitted change but those of background jobs, which this call commits.
    const isTrusted =
      lastCall !== undefined &&
      lastCall.upload === marker?.upload &&
      lastCall.callSnapshot === callSnapshot &&
      (!isEmpty || known!.manifest.size === 0);
    const hadSnapshot = !isEmpty && [marker?.base, marker?.upload, marker?.adopted].includes(snapshot);
    if (!isTrusted) await this.#closeSessions(false);
    const { changeCount, ...base } = await ConfinedDirectory.use(path, async (directory) => {
      if (isTrusted && diffManifests(known!.manifest, target).length === 0) return { ...known!, changeCount: 0 };
      writeMarker(path, {});
      const current = isTrusted ? known! : await scanForComparison(directory, known ?? EMPTY_DISK, target);
      return restoreDirectory(directory, runtime.files.packs, current, target);
    });
    if (!isTrusted && !hadSnapshot) this.#notices.push(...describeRestore(target));
    if (!isTrusted && hadSnapshot && changeCount > 0) this.#notices.push(DISCARDED_NOTICE);
    runtime.workspaces.states.set(path, (this.#base = base));
    this.#upload = this.#createUpload(base);
    this.#markedUpload = this.#upload.id;
    writeMarker(path, { upload: this.#markedUpload, base: snapshot });
  }

  /** Uploads what the call changed. A failure is reported in `notices`, and leaves the changes on disk. */
  async save(): Promise<SavedWorkspace> {
    const { runtime, path } = this;
    const upload = this.#upload!;
    let disk = this.#base;
    let changes: PathChange[] = [];
    let report;
    try {
      if (readMarker(path)?.upload !== this.#markedUpload)
        throw new Error('The directory was replaced during the call');
      ({ changes, ...disk } = await this.#scan(this.#base, upload));
      report = describeOmissions(changes, this.#options);
    } catch (error) {
      report = { notices: [describeSaveFailure(error)], isError: true };
      runtime.log.warn('A workspace was not saved', {
        conversation: this.conversation.id,
        // The other messages can name a file.
        error: (error as { code?: string }).code,
      });
    }
    return {
      notices: [...this.#notices, ...report.notices].map(runtime.redact),
      isError: report.isError,
      commit: async (tx, change) => {
        const realPath = this.#realPath!;
        if (!change.state.workspacePaths?.includes(realPath)) change.add({ type: 'workspace', path: realPath });
        await runtime.files.snapshots.commitChanges(tx, change, upload, changes, { byCall: true });
      },
      finish: async (state) => {
        const isCommitted = state?.files?.snapshot === upload.id;
        if (!isCommitted) await upload.discard();
        // If a client wrote the same changes first, `disk` refers to the discarded packs.
        if (!state || (!isCommitted && changes.length > 0)) return;
        const lastCall = { upload: this.#markedUpload, callSnapshot: state.files?.callSnapshot };
        runtime.workspaces.states.set(path, { ...disk, lastCall });
      },
    };
  }

  /**
   * Commits the files of a directory that an earlier version of Longturn left, unless the conversation has others at
   * their paths. Does nothing for any other directory. Throws `FileLimitError`.
   */
  async adopt(): Promise<void> {
    const { runtime, conversation, path } = this;
    const { journal, files } = runtime;
    const marker = readMarker(path);
    if (marker && !marker.adopted) return;
    const { uuid, state, createdAt } = conversation;
    if (!marker && state.files && createdAt > (await getMigrationTime(journal.db, '0004_files'))) return;
    // During a rolling upgrade, an earlier version can change the directory after it was adopted.
    const [adoption] = marker ? await journal.readEntryMetadata(uuid, { types: ['files'], ref: marker.adopted }) : [];
    const base = { ...EMPTY_DISK, manifest: await files.snapshots.loadManifest(journal, uuid, adoption?.id) };
    const upload = this.#createUpload(base);
    try {
      const { changes } = await this.#scan(base, upload);
      const committed = await updateConversation(runtime, conversation, async (change, tx) => {
        const current = await files.snapshots.loadManifest(tx, uuid, change.state.files?.snapshot);
        const isAdoptable = ([entryPath]: PathChange) =>
          isSameNode(current.get(entryPath), base.manifest.get(entryPath));
        // Keep the time of the last update, which `prune` goes by.
        if (change.state.ended) Object.assign(change, { now: change.conversation.updatedAt });
        const isMirror = change.state.files?.snapshot === adoption?.id;
        await files.snapshots.commitChanges(tx, change, upload, changes.filter(isAdoptable));
        return { files: change.state.files, isMirror };
      });
      if (!committed) throw new Error('The conversation was deleted or restored while its workspace was adopted.');
      state.files = committed.files;
      writeMarker(path, { adopted: committed.isMirror ? committed.files?.snapshot : undefined });
    } finally {
      await upload.discard();
    }
  }

  /** A directory over a limit is left as it is, so that the model can delete files from it. */
  #adoptIfWithinLimits(): Promise<boolean> {
    return this.adopt().then(
      () => true,
      (error: unknown) => (error instanceof FileLimitError ? false : Promise.reject(error)),
    );
  }

  #createUpload({ manifest }: DiskState): Upload {
    const { runtime, conversation } = this;
    return new Upload(runtime.files.packs, conversation.uuid, manifest, (write) => retryCommit(runtime, write));
  }

  async #scan(base: DiskState, upload: Upload): Promise<ScanResult> {
    const secrets = [...this.runtime.workspaces.secrets, ...(this.runtime.clientSecrets ?? [])];
    const scanOptions = { upload, options: this.#options, secrets };
    const disk = await ConfinedDirectory.use(this.path, (directory) => scanForCommit(directory, base, scanOptions));
    await upload.flush();
    return disk;
  }

  /** A replaced shell's background jobs must not write to the restored files. A new directory needs a new sandbox. */
  async #closeSessions(includesCurrent: boolean): Promise<void> {
    const { uuid } = this.conversation;
    for (const { sessions } of getManagedWorkspaces(this.agent))
      await (includesCurrent
        ? sessions?.closeSession(uuid)
        : sessions?.closeIfReplaced(uuid, this.runtime.journal.storage));
  }
}

/** Returns whether `path` had to be created. */
function createDirectory(path: string): boolean {
  const exists = lstatSync(path, { throwIfNoEntry: false })?.isDirectory();
  if (!exists) rmSync(path, { force: true });
  mkdirSync(path, { recursive: true, mode: 0o700 });
  chmodSync(path, 0o700);
  return !exists;
}

function isEmptyDirectory(path: string): boolean {
  const directory = opendirSync(path, { bufferSize: 1 });
  try {
    return directory.readSync() === null;
  } finally {
    directory.closeSync();
  }
}
