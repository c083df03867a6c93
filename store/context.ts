// A conversation's row and labels have its latest context. Each `context` entry has the context before and after it.
import { computeLabels, type ConversationRecord } from './conversation.js';
import type { Reader } from './reader.js';

type Context = ConversationRecord['context'];

/** The context of the open turn, which lacks the updates made since the turn began. With no open turn, the latest. */
export async function readTurnContext(reader: Reader, { uuid, state, context }: ConversationRecord): Promise<Context> {
  if (!state.deferredContextSeq) return context;
  return (await reader.getEntry(uuid, state.deferredContextSeq, 'context')).content.previous;
}

/** The labels of the fields of `context` that `other` lacks, or has another value for. */
export function getDifferentLabels(context: Context, other: Context): string[] {
  const otherLabels = new Set(computeLabels(other));
  return computeLabels(context).filter((label) => !otherLabels.has(label));
}
