import type { ConversationEvent, TimelineOptions, TimelinePage } from '../../../client/index.js';
import { isDelta } from '../../../protocol/journal/deltas.js';
import { getJson, getApiPath, queryClient, getApiUrl } from '../api.js';

export interface EventStoreState {
  /** Excludes the streaming reply's text. Undefined until the first page has loaded. */
  events?: ConversationEvent[];
  earlier?: string | null;
  /** Whether there are events after `events`. The store streams only once it has loaded them. */
  hasLater?: boolean;
  /** The reply that is streaming. */
  draft?: { step: number; text: string };
  isReconnecting?: boolean;
  error?: Error;
}

const BATCH_MS = 50;
const RECONNECT_MS = 1000;
/** Older steps are dropped, so that rendering does not get slower with each step of a long conversation. */
const MAX_LIVE_STEPS = 100;
/** The number of messages and replies that are loaded before `startCursor`. */
const LEADING_ROW_COUNT = 3;

/** Holds a range of one conversation's events. It starts near `startCursor` if set, or else at the last page. */
export class EventStore {
  #state: EventStoreState = {};
  #onChange?: () => void;
  #cursor?: string;
  #source?: EventSource;
  #pendingEvents: ConversationEvent[] = [];
  #canTrim = true;

  constructor(
    private readonly id: string,
    private readonly startCursor?: string,
  ) {}

  readonly getSnapshot = () => this.#state;

  readonly subscribe = (onChange: () => void) => {
    this.#onChange = onChange;
    document.addEventListener('visibilitychange', this.#syncConnection);
    void this.#loadFirstPage();
    return () => {
      this.#onChange = undefined;
      document.removeEventListener('visibilitychange', this.#syncConnection);
      this.#syncConnection();
    };
  };

  /** Old steps are dropped only while the view follows the end, so that no row is removed under a reader. */
  readonly setFollowing = (isFollowing: boolean): void => {
    this.#canTrim = isFollowing;
  };

  readonly loadEarlier = async (): Promise<void> => {
    const before = this.#state.earlier;
    const page = before && (await this.#fetchPage({ before }));
    if (!page || before !== this.#state.earlier) return;
    this.#updateState({ events: [...page.events, ...this.#state.events!], earlier: page.earlier });
  };

  readonly loadLater = async (): Promise<void> => {
    const from = this.#cursor;
    const page = await this.#fetchPage({ from });
    if (page && from === this.#cursor) this.#appendPage(this.#state.events!, page);
  };

  async #loadFirstPage(): Promise<void> {
    const from = this.startCursor;
    const [page, leadingPage] = await Promise.all([
      this.#fetchPage({ from }),
      from ? this.#fetchPage({ before: from, limit: LEADING_ROW_COUNT }) : undefined,
    ]);
    if (!page || (from && !leadingPage))
      return void setTimeout(() => this.#onChange && this.#loadFirstPage(), RECONNECT_MS);
    this.#updateState({ earlier: (leadingPage ?? page).earlier });
    this.#appendPage(leadingPage?.events ?? [], page);
  }

  #appendPage(precedingEvents: ConversationEvent[], { events, hasLater, cursor }: TimelinePage): void {
    this.#cursor = cursor;
    this.#updateState({ events: [...precedingEvents, ...events], hasLater });
    this.#syncConnection();
  }

  async #fetchPage(options: Pick<TimelineOptions, 'before' | 'from' | 'limit'>): Promise<TimelinePage | undefined> {
    try {
      const page = await getJson<TimelinePage>(`${getApiPath(this.id)}/timeline`, options);
      this.#updateState({ error: undefined });
      return page;
    } catch (error) {
      return void this.#updateState({ error: error as Error });
    }
  }

  /** Streams only while subscribed and visible: hidden tabs would exhaust the browser's six connections per host. */
  readonly #syncConnection = (): void => {
    this.#source?.close();
    if (!this.#onChange || this.#cursor === undefined || this.#state.hasLater || document.hidden) return;
    const url = getApiUrl(`${getApiPath(this.id)}/events`, { after: this.#cursor });
    const source = (this.#source = new EventSource(url));
    source.onopen = () => this.#updateState({ isReconnecting: false });
    source.onmessage = ({ data }: MessageEvent<string>) => {
      const event = JSON.parse(data) as ConversationEvent;
      this.#cursor = event.cursor;
      if (this.#pendingEvents.push(event) === 1) setTimeout(() => this.#flushEvents(), BATCH_MS);
    };
    source.onerror = () => {
      this.#updateState({ isReconnecting: true });
      // `EventSource` reconnects automatically, except after an HTTP error status.
      if (source.readyState === EventSource.CLOSED) setTimeout(this.#syncConnection, RECONNECT_MS);
    };
  };

  #flushEvents(): void {
    let { draft } = this.#state;
    const added: ConversationEvent[] = [];
    for (const event of this.#pendingEvents.splice(0)) {
      if (event.type === 'text')
        draft = { step: event.step, text: (draft?.text ?? '') + (event.afterBlock ? '\n\n' : '') + event.text };
      else if (!isDelta(event) && event.type !== 'reset') added.push(event);
      if (event.type === 'reset' || event.type === 'reply') draft = undefined;
    }
    this.#updateState({
      draft,
      ...(added.length > 0 && this.#trimEvents(dropOldProgress([...this.#state.events!, ...added]))),
    });
    if (added.some(({ type }) => type !== 'progress')) void queryClient.invalidateQueries({}, { cancelRefetch: false });
  }

  #trimEvents(events: ConversationEvent[]): EventStoreState {
    const replies = events.filter(({ type }) => type === 'reply');
    if (!this.#canTrim || replies.length <= MAX_LIVE_STEPS) return { events };
    const startIndex = events.indexOf(replies.at(-MAX_LIVE_STEPS)!);
    return { events: events.slice(startIndex), earlier: events[startIndex - 1]!.cursor };
  }

  #updateState(change: EventStoreState): void {
    this.#state = { ...this.#state, ...change };
    this.#onChange?.();
  }
}

/** Keeps only the last `progress` event of each call. */
function dropOldProgress(events: ConversationEvent[]): ConversationEvent[] {
  const lastEvents = new Map(events.flatMap((event) => (event.type === 'progress' ? [[event.call, event]] : [])));
  return events.filter((event) => event.type !== 'progress' || lastEvents.get(event.call) === event);
}
