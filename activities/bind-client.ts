import type { Context } from '../agent/types.js';
import { getErrorMessage } from '../protocol/errors.js';
import type { TurnError } from '../protocol/outcome.js';
import { readTurnContext } from '../store/context.js';
import type { ConversationRecord } from '../store/conversation.js';
import type { ClientBinding, Runtime } from './runtime.js';
import { runContextFunctions } from './tool/check-timeout.js';

/** The function may read a secret store, so a turn fails only after this many failures in a row. */
export const MAX_CLIENT_ATTEMPTS = 5;
/** A function that fails gives no client whose credentials could be redacted from its error. */
const API_KEY_PATTERN = /sk-ant-[\w-]+/g;

export type BoundRuntime<Base extends Runtime> = Base & Partial<Pick<ClientBinding, 'getFingerprint'>>;

export interface ClientFailure {
  error: Omit<TurnError, 'step'>;
}

/** Returns `runtime` with the client, platform and credentials of `context`, or the failure of the worker's function. */
export async function bindClient<Base extends Runtime>(
  runtime: Base,
  context: Context,
): Promise<BoundRuntime<Base> | ClientFailure> {
  if (!runtime.resolveClient) return runtime;
  try {
    const binding = await runContextFunctions('it', runtime.resolveClient(context));
    return { ...runtime, ...binding, redact: (text: string) => runtime.redact(binding.redact(text)) };
  } catch (error) {
    const cause = runtime.redact(getErrorMessage(error)).replace(API_KEY_PATTERN, '[redacted]');
    return { error: { kind: 'authentication', message: `The worker's \`anthropic\` function failed: ${cause}` } };
  }
}

export async function bindTurnClient(runtime: Runtime, conversation: ConversationRecord) {
  return runtime.resolveClient ? bindClient(runtime, await readTurnContext(runtime.journal, conversation)) : runtime;
}
