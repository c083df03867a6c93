import type { BetaContentBlock, BetaMessage } from '@anthropic-ai/sdk/resources/beta';
import type { ApiFailure } from './api-errors.js';

/** A complete model response, with the metadata of its request. */
export interface ModelResponse {
  message: BetaMessage;
  attempt: string;
  startedAt: number;
  requestId?: string;
  /** Set if a client call's input was not valid JSON. */
  hasBrokenCall?: boolean;
  /** The calls whose input was parsed from its JSON text, with no number rounded. */
  exactBlocks?: Set<BetaContentBlock>;
}

/** Undefined if the request became stale or was cancelled. */
export type RequestOutcome = ModelResponse | ApiFailure | undefined;
