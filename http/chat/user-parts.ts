// Converts between the parts of a user's UI message and content blocks.
import type { BetaContentBlockParam } from '@anthropic-ai/sdk/resources/beta';
import { z } from 'zod';
import { MEDIA_TYPE_PREFIX, PDF_TYPE, PLAIN_TEXT_TYPE, toFileBlock } from '../../client/file-parts.js';
import { HttpError } from '../errors.js';

const filePart = z.object({
  type: z.literal('file'),
  mediaType: z.string().max(200),
  url: z.string(),
  filename: z.string().max(1000).optional(),
});

export const userPart = z.discriminatedUnion(
  'type',
  [z.object({ type: z.literal('text'), text: z.string() }), filePart],
  {
    error: 'Expected a part of type `text` or `file`.',
  },
);

export function toContentBlock(part: z.infer<typeof userPart>): BetaContentBlockParam {
  if (part.type === 'text') return part;
  const block = toFileBlock(part);
  if (typeof block !== 'string') return block;
  const name = JSON.stringify(part.filename ?? part.mediaType);
  throw new HttpError('invalid_input', `The file ${name} was not sent: ${block}.`);
}

/** A block that no standard part can hold, such as a stored file, becomes a `data-block` part. */
export function toUserPart(block: BetaContentBlockParam): object {
  if (block.type === 'text') return { type: 'text', text: block.text };
  return toFilePart(block) ?? { type: 'data-block', data: block };
}

function toFilePart(block: BetaContentBlockParam): z.infer<typeof filePart> | undefined {
  if (block.type !== 'image' && block.type !== 'document') return undefined;
  const { source } = block;
  const { title, context } = block.type === 'document' ? block : { title: undefined, context: undefined };
  const createPart = (mediaType: string, url: string) =>
    ({ type: 'file', mediaType, url, filename: title ?? undefined }) as const;
  const createDataPart = (mediaType: string, base64: string) =>
    createPart(mediaType, `data:${mediaType};base64,${base64}`);
  if (source.type === 'url') return createPart(block.type === 'image' ? 'image/*' : PDF_TYPE, source.url);
  if (source.type === 'base64') return createDataPart(source.media_type, source.data);
  if (source.type !== 'text') return undefined;
  const mediaType = context?.startsWith(MEDIA_TYPE_PREFIX) ? context.slice(MEDIA_TYPE_PREFIX.length) : PLAIN_TEXT_TYPE;
  return createDataPart(mediaType, Buffer.from(source.data).toString('base64'));
}
