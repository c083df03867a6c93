import type { FileChange, FileInfo } from '../../../client/index.js';
import { fetchJson, fetchResponse, getApiPath, getApiUrl } from '../api.js';

/** A larger file is offered as a download only. */
export const MAX_TEXT_BYTES = 1_000_000;

export type FileItem = FileInfo & { encodedPath: string };
export type ChangeItem = FileChange & { encodedPath: string };

/** One path of a conversation, at `step` or else in its latest version. */
export interface FileLocation {
  id: string;
  encodedPath: string;
  step?: number;
}

export interface FileVersion {
  info: FileInfo;
  /** A file's content or a link's target. Absent if the file is binary or too large. */
  text?: string;
}

function getFileUrl(route: string, { id, encodedPath, step }: FileLocation): string {
  return `${getApiUrl(`${getApiPath(id)}/${route}`, { step: step?.toString() })}&path=${encodedPath}`;
}

export const getDownloadUrl = (location: FileLocation) => getFileUrl('files/content', location);

/** Returns null if nothing is at `location`. */
export async function fetchFileVersion(location: FileLocation): Promise<FileVersion | null> {
  const [info] = await fetchJson<FileItem[]>(getFileUrl('files', location));
  if (!info) return null;
  if (info.type !== 'file') return { info, text: info.target === undefined ? '' : `${info.target}\n` };
  if (info.size > MAX_TEXT_BYTES) return { info };
  return { info, text: decodeText(await (await fetchResponse(getDownloadUrl(location))).arrayBuffer()) };
}

function decodeText(bytes: ArrayBuffer): string | undefined {
  try {
    const text = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytes);
    return text.includes('\0') ? undefined : text;
  } catch {
    return undefined;
  }
}
