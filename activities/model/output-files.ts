import type { BetaContentBlock } from '@anthropic-ai/sdk/resources/beta';
import { getErrorMessage, LongturnError } from '../../protocol/errors.js';
import { DEFAULT_FILE_MODE, findConflictingPath, type RegularFile } from '../../protocol/files/manifest.js';
import { checkTotals, FileLimitError, getTotalBytes } from '../../protocol/files/options.js';
import { normalizePath, quotePath } from '../../protocol/files/paths.js';
import { Upload } from '../../store/files/upload.js';
import { getOutputFileIds } from '../../protocol/messages/blocks.js';
import type { Change, Transaction } from '../../store/transaction.js';
import { retryCommit } from '../retries.js';
import type { Runtime } from '../runtime.js';
import { getFileOptions } from '../workspace/workspace.js';
import type { RequestContext } from './request-context.js';

const OUTPUT_DIRECTORY = 'outputs';
const MAX_RETRIES = 6;
const DOWNLOAD_TIMEOUT_MS = 600_000;

export interface OutputFiles {
  savedFiles: { fileId: string; path: string }[];
  /** Call it in the transaction that commits the response. */
  commit(tx: Transaction, change: Change): Promise<void>;
  /** Deletes the content unless it was committed. */
  discard(): Promise<void>;
}

/**
 * Downloads the files that server-side code execution returned in `blocks`, or returns undefined if there are none. A
 * file that cannot be saved becomes an `unsaved` entry, and does not fail the reply.
 */
export async function downloadOutputFiles(
  runtime: Runtime,
  { conversation, agent }: RequestContext,
  blocks: BetaContentBlock[],
): Promise<OutputFiles | undefined> {
  const fileIds = new Set(blocks.flatMap(getOutputFileIds));
  if (fileIds.size === 0) return undefined;
  const { journal, files } = runtime;
  const options = getFileOptions(agent);
  const base = await retryCommit(runtime, () =>
    files.snapshots.loadManifest(journal, conversation.uuid, conversation.state.files?.snapshot),
  );
  const upload = new Upload(files.packs, conversation.uuid, base, (write) => retryCommit(runtime, write));
  const nodes = new Map<string, RegularFile>();
  const pathsByFileId = new Map<string, string>();
  const failures = new Map<string, unknown>();
  let totalBytes = getTotalBytes(base);
  // The last file of a name is its latest version, so that one keeps the name.
  for (const fileId of [...fileIds].reverse()) {
    try {
      const { filename, size_bytes: size } = await getFilesApi(runtime).retrieveMetadata(fileId, null, {
        maxRetries: MAX_RETRIES,
      });
      const name = filename.split('/').findLast((part) => !['', '.', '..'].includes(part)) ?? fileId;
      const isNameUsed = nodes.has(normalizePath(`${OUTPUT_DIRECTORY}/${name}`));
      const path = normalizePath(`${OUTPUT_DIRECTORY}/${isNameUsed ? `${fileId}/${name}` : name}`);
      const conflictingPath = findConflictingPath(base, path);
      if (conflictingPath) throw new Error(`${quotePath(conflictingPath)} is a ${base.get(conflictingPath)!.type}.`);
      if (size > options.maxFileBytes) throw new FileLimitError(quotePath(path), options.maxFileBytes, 'bytes');
      checkTotals(base.size + nodes.size + 1, totalBytes + size, options);
      nodes.set(path, await downloadFile(runtime, upload, fileId, size));
      pathsByFileId.set(fileId, path);
      totalBytes += size;
    } catch (error) {
      failures.set(fileId, error);
    }
  }
  await upload.flush().catch((error: unknown) => {
    nodes.clear();
    pathsByFileId.clear();
    for (const fileId of fileIds) failures.set(fileId, failures.get(fileId) ?? error);
  });
  return {
    savedFiles: Array.from(pathsByFileId, ([fileId, path]) => ({ fileId, path })),
    async commit(tx, change) {
      await files.snapshots.commitChanges(tx, change, upload, [...nodes]);
      // The files belong to the reply's step, which has yet to begin if the workflow must decide on the response.
      const lastEntry = change.entries.at(-1)!;
      if (lastEntry.type === 'files') lastEntry.step = conversation.state.step + 1;
      for (const [fileId, error] of failures)
        change.add({ type: 'unsaved', content: { fileId, reason: runtime.redact(getErrorMessage(error)) } });
    },
    discard: () => upload.discard(),
  };
}

function getFilesApi({ filesApi }: Runtime): NonNullable<Runtime['filesApi']> {
  if (!filesApi) throw new Error("The worker's Anthropic client has no Files API.");
  return filesApi;
}

/** The SDK retries a request that fails before its body, and this retries one whose body is cut off. */
async function downloadFile(runtime: Runtime, upload: Upload, fileId: string, size: number): Promise<RegularFile> {
  const signal = AbortSignal.timeout(DOWNLOAD_TIMEOUT_MS);
  for (let retryCount = 0; ; retryCount++) {
    const { body } = await getFilesApi(runtime).download(fileId, null, { maxRetries: MAX_RETRIES, signal });
    try {
      const content = await upload.addContent(body ?? []);
      if (content.size !== size) throw new Error(`The download has ${content.size} bytes; expected ${size}.`);
      return { type: 'file', mode: DEFAULT_FILE_MODE, ...content };
    } catch (error) {
      if (retryCount === MAX_RETRIES || error instanceof LongturnError) throw error;
    }
  }
}
