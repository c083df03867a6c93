import { useMemo, useState, useSyncExternalStore } from 'react';
import type { ConversationStatus, StepUsage } from '../../../client/index.js';
import { POLL_MS, useApiQuery } from '../api.js';
import { Loading, ErrorMessage } from '../components.js';
import { Content } from '../content/blocks.js';
import { Markdown } from '../content/markdown.js';
import { getConversationUrl } from '../route.js';
import { EventStore, type EventStoreState } from './event-store.js';
import { toTimelineItems } from './items.js';
import { ScheduledMessageRow } from './scheduled.js';
import { Scroller } from './scroller.js';
import { Timeline } from './timeline.js';
import { useDecisionRows } from './waiting.js';

/** The timeline, opened at the step `start` or else at its end. Later changes of `start` are ignored. */
export function EventList({ snapshot, start }: { snapshot: ConversationStatus; start?: StepUsage }) {
  const [{ store, step }] = useState(() => ({ store: new EventStore(snapshot.id, start?.cursor), step: start?.step }));
  const state = useSyncExternalStore(store.subscribe, store.getSnapshot);
  const items = useMemo(() => state.events && toTimelineItems(state.events, snapshot.id), [state.events, snapshot.id]);
  const decisionRows = useDecisionRows(snapshot);
  if (!items) return <Loading error={state.error} />;

  const laterControls = (
    <div className="actions more">
      <button onClick={store.loadLater}>Show later steps</button>
      <a className="button" href={getConversationUrl(snapshot.id)}>
        Jump to the latest
      </a>
    </div>
  );
  const laterRows = state.hasLater ? [{ key: 'later', at: items.at(-1)?.at ?? 0, node: laterControls }] : [];
  return (
    <Scroller step={step} isLive={!state.hasLater} onFollowingChange={store.setFollowing}>
      <ErrorMessage error={state.error} isFloating />
      {state.earlier && (
        <button className="more" onClick={(event) => void preserveScroll(event.currentTarget, store.loadEarlier)}>
          Show earlier steps
        </button>
      )}
      <Timeline items={items} insertedRows={[...laterRows, ...decisionRows]} />
      {!state.hasLater && <LiveActivity snapshot={snapshot} state={state} />}
    </Scroller>
  );
}

/** Calls `loadEarlier`, which prepends rows, and scrolls back to the row that was first before. */
async function preserveScroll(button: HTMLElement, loadEarlier: () => Promise<void>): Promise<void> {
  const firstRow = button.nextElementSibling;
  await loadEarlier();
  requestAnimationFrame(() => firstRow?.scrollIntoView({ block: 'center' }));
}

/** Renders the streaming reply and the queued and scheduled messages. */
function LiveActivity({
  snapshot,
  state: { draft, isReconnecting },
}: {
  snapshot: ConversationStatus;
  state: EventStoreState;
}) {
  const { data: agents } = useApiQuery<string[]>('agents', {}, 5 * POLL_MS);
  const isRunning = snapshot.status === 'running';
  const hasWorker = agents?.includes(snapshot.agent) ?? true;
  const statusText = hasWorker ? 'Working…' : 'Waiting for a worker. Nothing is lost meanwhile.';
  return (
    <>
      {draft && (
        <article className="step" aria-label={`Step ${draft.step}`} aria-busy>
          <header>
            <strong>Step {draft.step}</strong>
            <span>Writing…</span>
          </header>
          <Markdown text={draft.text} />
        </article>
      )}
      {snapshot.queued.map(({ id, content }) => (
        <article key={id} className="message queued" aria-label="Queued message">
          <Content content={content} />
          <small>Queued</small>
        </article>
      ))}
      {snapshot.scheduled.map((message) => (
        <ScheduledMessageRow key={message.id} conversation={snapshot.id} message={message} />
      ))}
      {(isReconnecting || (isRunning && !draft)) && (
        <p className={isReconnecting ? 'working reconnecting' : 'working'} role="status">
          {isReconnecting ? 'Reconnecting…' : statusText}
        </p>
      )}
    </>
  );
}
