import { useSyncExternalStore } from 'react';

const VIEWS = ['inbox', 'conversations', 'failures', 'usage', 'history'] as const;
type View = (typeof VIEWS)[number];
export type Params = Record<string, string | undefined>;

function subscribeToHash(onChange: () => void) {
  addEventListener('hashchange', onChange);
  return () => removeEventListener('hashchange', onChange);
}

/** The route is in the fragment, so the page works under any path. */
export function useRoute(): { view: View; params: Params } {
  const [view, query] = useSyncExternalStore(subscribeToHash, () => location.hash).split('?');
  const params = Object.fromEntries(new URLSearchParams(query));
  return { view: VIEWS.find((name) => view === `#${name}`) ?? 'inbox', params };
}

export function getViewUrl(view: View, params: Params = {}): string {
  const query = new URLSearchParams(Object.entries(params).flatMap(([name, value]) => (value ? [[name, value]] : [])));
  return query.size > 0 ? `#${view}?${query}` : `#${view}`;
}

export const getConversationUrl = (id: string, step?: number) =>
  getViewUrl('conversations', { id, step: step?.toString() });

export function navigateToRoute(href: string): void {
  location.hash = href;
}
