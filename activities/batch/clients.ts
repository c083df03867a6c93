// A batch belongs to one client. It stores a context and no credentials, so any worker can get that client again.
import { LRUCache } from 'lru-cache';
import type { Context } from '../../agent/types.js';
import type { BatchRecord } from '../../store/batches/batches.js';
import { getConversationsByUuid, selectBatchRequests } from '../../store/batches/requests.js';
import { readTurnContext } from '../../store/context.js';
import type { ConversationRecord } from '../../store/conversation.js';
import { bindClient, type ClientFailure } from '../bind-client.js';
import type { BatchRuntime } from './context.js';

export interface BatchClient {
  runtime: BatchRuntime;
  /** Requests share a batch only if this is equal. */
  fingerprint?: string;
  /** A context for which the worker's `anthropic` function returns this client. */
  context?: Context;
}

export type BatchClientLoader = (conversation: ConversationRecord) => Promise<BatchClient | ClientFailure>;

/** For one pass of the collector. It calls the worker's function once for equal contexts, and keeps one of equal clients. */
export function createBatchClientLoader(baseRuntime: BatchRuntime): BatchClientLoader {
  if (!baseRuntime.resolveClient) return async () => ({ runtime: baseRuntime });
  const clientsByContext = new LRUCache<string, ReturnType<BatchClientLoader>>({ max: 1000 });
  const clientsByFingerprint = new Map<string, BatchClient>();
  async function createClient(context: Context): ReturnType<BatchClientLoader> {
    const runtime = await bindClient(baseRuntime, context);
    if ('error' in runtime) return runtime;
    const fingerprint = runtime.getFingerprint!();
    if (!clientsByFingerprint.has(fingerprint))
      clientsByFingerprint.set(fingerprint, { runtime, fingerprint, context });
    return clientsByFingerprint.get(fingerprint)!;
  }
  return async (conversation) => {
    const context = await readTurnContext(baseRuntime.journal, conversation);
    const key = JSON.stringify(context);
    if (!clientsByContext.has(key)) clientsByContext.set(key, createClient(context));
    return clientsByContext.get(key)!;
  };
}

/** Returns `runtime` with the client that created `batch`. Throws if the worker's function fails. */
export async function bindBatchClient(runtime: BatchRuntime, batch: BatchRecord): Promise<BatchRuntime> {
  if (!runtime.resolveClient) return runtime;
  const boundRuntime = await bindClient(runtime, await readBatchContext(runtime, batch));
  if ('error' in boundRuntime) throw Object.assign(new Error(boundRuntime.error.message), { name: 'CredentialsError' });
  return boundRuntime;
}

/** A batch has no context if the `anthropic` of the worker that created it was not a function. */
async function readBatchContext({ journal }: BatchRuntime, { id, task_queue, context }: BatchRecord): Promise<Context> {
  if (context !== null) return journal.codec.decode(context);
  const requests = await selectBatchRequests(journal, id, task_queue).limit(100).execute();
  const [conversation] = (await getConversationsByUuid(journal, requests)).values();
  return conversation ? readTurnContext(journal, conversation) : {};
}
