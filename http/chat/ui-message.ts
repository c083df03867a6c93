// The subset of the AI SDK's UI messages that Longturn produces. The tests check it against the `ai` package.
import type { ErrorKind, Status } from '../../protocol/outcome.js';

export type Source =
  | { sourceType: 'url'; id: string; url: string; title?: string }
  | { sourceType: 'document'; id: string; mediaType: string; title: string };

export interface Citation {
  source: Source & { type: 'source' };
  /** The range of the part's text that the source supports. */
  startIndex: number;
  endIndex: number;
  citedText?: string;
}

export interface TextPart {
  type: 'text' | 'reasoning';
  id?: string;
  text: string;
  state: 'streaming' | 'done';
  citations?: Citation[];
}

/** A part that never changes. Its chunk has the same fields. */
export type StaticPart =
  | { type: 'source-url'; sourceId: string; url: string; title?: string }
  | { type: 'source-document'; sourceId: string; mediaType: string; title: string }
  | { type: 'file'; mediaType: string; url: string; filename?: string };

export interface Approval {
  id: string;
  descriptor?: unknown;
  requestReason?: string;
  isAutomatic?: true;
  approved?: boolean;
  reason?: string;
}

export interface ToolPart {
  type: `tool-${string}`;
  toolCallId: string;
  state:
    | 'input-streaming'
    | 'input-available'
    | 'approval-requested'
    | 'approval-responded'
    | 'output-available'
    | 'output-error'
    | 'output-denied';
  /** False only while the call waits for the browser's result. The SDK then calls `onToolCall`. */
  providerExecuted: boolean;
  input?: unknown;
  /** The JSON text so far, in the state `input-streaming`. */
  rawInput?: string;
  approval?: Approval;
  output?: unknown;
  errorText?: string;
}

export type StepPart = TextPart | StaticPart | ToolPart;

export interface ReplyMetadata {
  /** `continued` means that another message joined the turn, and the next assistant message has the rest. */
  status: Status | 'continued';
  stopReason: string | null;
  error: { kind: ErrorKind; message: string } | null;
}

export interface UIMessage {
  id: string;
  role: 'user' | 'assistant';
  metadata?: ReplyMetadata;
  parts: object[];
}

export type Chunk = { type: string } & Record<string, unknown>;

export function isToolPart(part: { type: string }): part is ToolPart {
  return part.type.startsWith('tool-');
}

export function isTextPart(part: { type: string }): part is TextPart {
  return part.type === 'text' || part.type === 'reasoning';
}

export function hasOutput({ state }: ToolPart): boolean {
  return state === 'output-available' || state === 'output-error' || state === 'output-denied';
}
