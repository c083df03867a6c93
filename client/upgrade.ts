import { upgradeDefinition, type Upgrade } from '../operations/retry.js';
import { isBusy } from '../protocol/journal/state.js';
import { listLiveWorkers } from '../store/registry.js';
import type { Change, Transaction } from '../store/transaction.js';
import { waitForValue } from './events/subscription.js';
import type { Session } from './session.js';

const EVALUATION_TIMEOUT_MS = 15_000;

/**
 * Only a worker can tell whether a definition that depends on the context has changed. For an idle conversation this
 * waits for a live one to do so. Otherwise it reports a change, which takes effect before the next request.
 */
export async function upgradeConversation(
  session: Session,
  lock: (tx: Transaction) => Promise<Change>,
): Promise<Upgrade> {
  const { change, upgrade, awaitsWorker } = await session.commit(async (tx) => {
    const change = await lock(tx);
    const { state, conversation } = change;
    const upgrade = await upgradeDefinition(tx, change);
    const awaitsWorker =
      state.repin?.upgrade && !isBusy(state) && (await listLiveWorkers(tx, conversation.taskQueue)).length > 0;
    if (awaitsWorker) change.requestWake();
    return { change, upgrade, awaitsWorker };
  });
  if (!awaitsWorker) return upgrade;
  const readEvaluation = async () => {
    const filter = { types: ['pin', 'repinned'], after: change.state.head } as const;
    const entries = await session.journal.readEntryMetadata(change.conversation.uuid, filter);
    const evaluation = entries.find((entry) => entry.type === 'repinned');
    if (!evaluation?.ok) return evaluation && upgrade;
    return { changed: entries[0]!.type === 'pin', droppedThinking: evaluation.droppedThinking };
  };
  const signal = AbortSignal.timeout(EVALUATION_TIMEOUT_MS);
  return waitForValue(session, change.conversation, readEvaluation, signal).catch((error: unknown) =>
    signal.aborted ? upgrade : Promise.reject(error),
  );
}
