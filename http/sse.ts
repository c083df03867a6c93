import type { Context } from 'hono';
import { streamSSE, type SSEStreamingApi } from 'hono/streaming';

const KEEP_ALIVE_MS = 15_000;

/** How long a stream runs on one answer of `authorize`. */
export const AUTHORIZATION_LIFETIME_MS = 600_000;

/** Responds with server-sent events. `controller` aborts when the client disconnects or `write` ends. */
export function createSseResponse(
  http: Context,
  write: (stream: SSEStreamingApi, controller: AbortController) => Promise<void>,
): Response {
  const response = streamSSE(http, async (stream) => {
    const controller = new AbortController();
    const requestSignal = http.req.raw.signal;
    const abortStream = () => stream.abort();
    stream.onAbort(() => controller.abort());
    requestSignal.addEventListener('abort', abortStream);
    if (requestSignal.aborted) abortStream();
    const keepAliveTimer = setInterval(() => void stream.write(': keep-alive\n\n'), KEEP_ALIVE_MS);
    try {
      await write(stream, controller);
    } finally {
      controller.abort();
      clearInterval(keepAliveTimer);
      requestSignal.removeEventListener('abort', abortStream);
    }
  });
  // These headers stop proxies and compression middleware from buffering events.
  response.headers.set('cache-control', 'no-store, no-transform');
  response.headers.set('x-accel-buffering', 'no');
  return response;
}
