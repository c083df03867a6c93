import { isUtf8 } from 'node:buffer';
import type { BetaContentBlockParam } from '@anthropic-ai/sdk/resources/beta';

/** A file in a UI message of the AI SDK. */
export interface FilePart {
  mediaType: string;
  url: string;
  filename?: string;
}

export const PDF_TYPE = 'application/pdf';
export const PLAIN_TEXT_TYPE = 'text/plain';
/** The API takes every text file as `text/plain`, so a document's `context` has its own media type after this. */
export const MEDIA_TYPE_PREFIX = 'Media type: ';

/** Returns the content block for a file, or the reason that the API has none. */
export function toFileBlock({ mediaType, url, filename: title }: FilePart): BetaContentBlockParam | string {
  const isImage = /^image(\/(?!svg)|$)/.test(mediaType);
  if (/^https?:\/\//.test(url)) {
    const source = { type: 'url', url } as const;
    if (isImage) return { type: 'image', source };
    return mediaType === PDF_TYPE ? { type: 'document', source, title } : 'only an image or a PDF can be a link';
  }
  const bytes = decodeDataUrl(url);
  if (!bytes) return 'its `url` must be a data URL, or start with http:// or https://';
  const source = { type: 'base64', data: bytes.toString('base64') } as const;
  // `buildMessageContent` replaces an image's media type with that of its bytes.
  if (isImage) return { type: 'image', source: { ...source, media_type: 'image/png' } };
  if (mediaType === PDF_TYPE) return { type: 'document', source: { ...source, media_type: PDF_TYPE }, title };
  if (!isUtf8(bytes) || bytes.includes(0)) return 'it is not an image, a PDF or UTF-8 text';
  const data = bytes.toString();
  if (data.trim() === '') return 'it is empty';
  const context = mediaType === PLAIN_TEXT_TYPE ? undefined : MEDIA_TYPE_PREFIX + mediaType;
  return { type: 'document', source: { type: 'text', media_type: PLAIN_TEXT_TYPE, data }, title, context };
}

function decodeDataUrl(url: string): Buffer | undefined {
  const header = /^data:[^,]{0,300},/.exec(url)?.[0];
  if (!header) return undefined;
  const data = url.slice(header.length);
  if (header.endsWith(';base64,')) return Buffer.from(data, 'base64');
  try {
    return Buffer.from(decodeURIComponent(data));
  } catch {
    return undefined;
  }
}
