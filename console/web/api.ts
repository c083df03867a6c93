import {
  QueryClient,
  useInfiniteQuery,
  useMutation,
  useQuery,
  type UseInfiniteQueryResult,
  type UseQueryResult,
} from '@tanstack/react-query';
import { useState } from 'react';
import type { ConversationStatus } from '../../client/index.js';

export class ApiError extends Error {
  constructor(
    /** 0 if no complete response arrived. */
    readonly status: number,
    message: string,
  ) {
    super(message);
  }

  /** Whether the server may have carried out the request. */
  get isInconclusive(): boolean {
    return this.status === 0 || this.status >= 500;
  }
}

type Params = Record<string, string | number | undefined>;

const PAGE_SIZE = 50;
export const POLL_MS = 2000;
/** A list keeps its loaded pages for this long, so that its scroll position can be restored. */
const LIST_CACHE_MS = 3_600_000;

// `networkMode: 'always'`, because a server on loopback is reachable even when the browser reports being offline.
export const queryClient = new QueryClient({
  defaultOptions: { queries: { retry: false, networkMode: 'always' }, mutations: { networkMode: 'always' } },
});

export const getApiPath = (id: string) => `conversations/${encodeURIComponent(id)}`;

export function getApiUrl(path: string, params: Params = {}): string {
  const entries = Object.entries(params).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return `api/${path}?${new URLSearchParams(entries)}`;
}

function throwNoResponse(): never {
  throw new ApiError(0, "The console's server does not answer. Is it still running?");
}

export async function fetchJson<Result>(url: string, init?: RequestInit): Promise<Result> {
  return (await (await fetchResponse(url, init)).json().catch(throwNoResponse)) as Result;
}

/** Throws `ApiError` unless the status is 2xx. */
export async function fetchResponse(url: string, init?: RequestInit): Promise<Response> {
  const response = await fetch(url, init).catch(throwNoResponse);
  if (response.ok) return response;
  if (response.status === 401 && url.startsWith('api/')) void queryClient.invalidateQueries({ queryKey: ['session'] });
  const body = (await response.json().catch(() => ({}))) as { error?: { message: string } };
  throw new ApiError(response.status, body.error?.message ?? `The server answered ${response.status}.`);
}

export function getJson<Result>(path: string, params?: Params): Promise<Result> {
  return fetchJson(getApiUrl(path, params));
}

export function useApiQuery<Result>(path: string, params?: Params, refetchInterval?: number) {
  return useQuery({ queryKey: [path, params], queryFn: () => getJson<Result>(path, params), refetchInterval });
}

/** `gcTime: 0` drops the cached status on unmount. A stale one would briefly show decided calls as waiting. */
export function useStatusQuery(id: string) {
  const path = `${getApiPath(id)}/status`;
  const queryFn = () => getJson<ConversationStatus>(path);
  const query = useQuery({ queryKey: [path], queryFn, refetchInterval: POLL_MS, gcTime: 0 });
  return { data: query.data, error: useStableError(query) };
}

/** Keeps the last error during a refetch. A query without data clears `error` then, which makes the page flicker. */
function useStableError({ error, isPending, isFetched }: UseQueryResult | UseInfiniteQueryResult): Error | null {
  const [lastError, setLastError] = useState(error);
  if (error && error !== lastError) setLastError(error);
  return isPending && isFetched ? lastError : error;
}

/** Polls the list at `path`. `loadMore` fetches the next page, and is undefined after the last one. */
export function usePagedList<Item>(path: string, params: Params = {}, pollMs = POLL_MS) {
  const list = useInfiniteQuery({
    queryKey: [path, params],
    queryFn: ({ pageParam: after }) =>
      getJson<(Item & { cursor: string })[]>(path, { ...params, after, limit: PAGE_SIZE }),
    initialPageParam: '',
    getNextPageParam: (page) => (page.length === PAGE_SIZE ? page.at(-1)!.cursor : undefined),
    refetchInterval: pollMs,
    gcTime: LIST_CACHE_MS,
  });
  const loadMore = list.hasNextPage ? () => void list.fetchNextPage() : undefined;
  return { items: list.data?.pages.flat(), error: useStableError(list), loadMore };
}

/** A mutation that stays pending until all active queries have been refetched. A failed one may have had effects too. */
export function useApiMutation<Input = void, Result = unknown>(mutationFn: (input: Input) => Promise<Result>) {
  return useMutation({ mutationFn, onSettled: () => queryClient.invalidateQueries() });
}
