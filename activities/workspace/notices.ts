// What the model is told about its files, as notes in a call's result.
import { getErrorMessage } from '../../protocol/errors.js';
import type { FileNode, Manifest, PathChange } from '../../protocol/files/manifest.js';
import { FileLimitError, OMISSION_DESCRIPTIONS, type FileOptions } from '../../protocol/files/options.js';
import { quotePath } from '../../protocol/files/paths.js';

const MAX_LISTED_PATHS = 20;

export const DISCARDED_NOTICE =
  'The workspace was restored to its state after the last call that finished. Later changes to it were discarded.';

export function describeRestore(manifest: Manifest): string[] {
  const list = listOmissions([...manifest]);
  if (!list) return [];
  return [
    `The workspace was restored from its saved files. These paths are never saved, so they may be missing or out of date; regenerate those that you need: ${list}.`,
  ];
}

/** An excluded directory is reported only after a restore, since omitting it is routine. */
export function describeOmissions(changes: readonly PathChange[], { maxFileBytes }: Required<FileOptions>) {
  const getReason = (node: FileNode | null) => (node?.type === 'omitted' ? node.reason : undefined);
  const list = listOmissions(changes.filter(([, node]) => getReason(node) !== 'excluded'));
  const isError = changes.some(([, node]) => getReason(node) === 'size');
  const hint = isError
    ? ` The limit is ${maxFileBytes.toLocaleString('en-US')} bytes: split, compress or delete the file.`
    : '';
  const notice = `The call ran, but these paths were not saved, and are lost when the workspace is restored: ${list}.${hint}`;
  return { notices: list ? [notice] : [], isError };
}

export function describeSaveFailure(error: unknown): string {
  const hint = error instanceof FileLimitError ? 'Delete files to get within the limit.' : 'The next call tries again.';
  const reason = getErrorMessage(error).replace(/\.?$/, '.');
  return `The call ran, but no change to the workspace was saved. ${reason} Unsaved changes are lost when the workspace is restored. ${hint}`;
}

function listOmissions(entries: readonly PathChange[]): string {
  const omissions = entries.flatMap(([path, node]) => (node?.type === 'omitted' ? { path, reason: node.reason } : []));
  // Shortest first, so that nested `__pycache__` directories do not displace a top-level one.
  const items = omissions
    .sort((a, b) => a.path.length - b.path.length)
    .slice(0, MAX_LISTED_PATHS)
    .map(({ path, reason }) => `${quotePath(path)} (${OMISSION_DESCRIPTIONS[reason]})`);
  if (omissions.length > items.length) items.push(`and ${omissions.length - items.length} more`);
  return items.join(', ');
}
