import { isDeepStrictEqual } from 'node:util';
import { Hono } from 'hono';
import type { Longturn } from '../client/index.js';
import { LongturnError } from '../protocol/errors.js';
import { checkOptions } from '../protocol/options.js';
import { checkAccess, requirePermission, type Access } from './access.js';
import { CHAT_ENDPOINTS } from './chat/endpoints.js';
import { DECISION_ENDPOINTS } from './decisions.js';
import type { RequestContext } from './endpoint.js';
import { toPublicError, HttpError, toErrorResponse, type PublicError } from './errors.js';
import { EVENTS_ENDPOINT } from './events.js';
import { FAILURE_ENDPOINTS } from './failures.js';
import { FILE_ENDPOINTS } from './files.js';
import { createLinkApp } from './links/app.js';
import { createOpenApiDocument } from './openapi.js';
import { projectErrorMessage } from './projection.js';
import { READ_ENDPOINTS } from './reads.js';
import { ScopedConversations } from './scope.js';
import { USAGE_ENDPOINTS } from './usage.js';
import { WRITE_ENDPOINTS } from './writes.js';

type AuthResult = Access | Response | null | undefined | false;

export interface HandlerOptions<Extra = unknown> {
  longturn: Longturn;
  /**
   * Called for each request but those of approval links, before its body is read. Return nothing for a 401, or a
   * `Response` of your own. `extra` is the handler's second argument: Express's request, say, or Hono's context.
   */
  authorize(request: Request, extra: Extra): AuthResult | Promise<AuthResult>;
  /** Where it is mounted, such as `/api/longturn`. */
  basePath?: string;
  /** A longer body gets a 413. Default 4,000,000. */
  maxBodyBytes?: number;
  /** Called with the cause of each 5xx, which the response omits. Default: `console.error`. */
  onError?(error: unknown): void;
}

export type Handler<Extra = unknown> = (request: Request, extra?: Extra) => Promise<Response>;

const ENDPOINTS = [
  ...READ_ENDPOINTS,
  EVENTS_ENDPOINT,
  ...WRITE_ENDPOINTS,
  ...DECISION_ENDPOINTS,
  ...CHAT_ENDPOINTS,
  ...FAILURE_ENDPOINTS,
  ...FILE_ENDPOINTS,
  ...USAGE_ENDPOINTS,
];

/**
 * The HTTP API as a function from `Request` to `Response`.
 *
 * @example
 * const handler = createHandler({
 *   longturn,
 *   basePath: '/api/longturn',
 *   async authorize(request) {
 *     const user = await userOf(request);
 *     return user && { by: user.email, scope: { tenant: user.tenant }, can: ['read', 'send'], agents: ['support'] };
 *   },
 * });
 */
export function createHandler<Extra = unknown>(options: HandlerOptions<Extra>): Handler<Extra> {
  const knownOptions = { longturn: true, authorize: true, basePath: true, maxBodyBytes: true, onError: true } as const;
  checkOptions('createHandler()', options, knownOptions);
  const { longturn, authorize, basePath = '/', maxBodyBytes = 4_000_000, onError = console.error } = options;
  if (typeof authorize !== 'function')
    throw new LongturnError('invalid_input', '`authorize` is required: a function that returns the grant.');
  if (!(maxBodyBytes > 0))
    throw new LongturnError('invalid_input', `\`maxBodyBytes\` must be above 0; got ${maxBodyBytes}.`);

  function handleError(error: unknown, access?: Access): PublicError {
    const publicError = toPublicError(error, (cause) => projectErrorMessage(cause, access));
    if (publicError.status >= 500) onError(error);
    return publicError;
  }

  const app = new Hono<{ Bindings: Pick<RequestContext, 'access' | 'isAccessUnchanged'> }>().basePath(basePath);
  app.get('/openapi.json', (http) => http.json(createOpenApiDocument(ENDPOINTS, basePath)));
  for (const { method, path, permission, handleRequest } of ENDPOINTS) {
    app.on(method, path.replace(/{(\w+)}/g, ':$1'), (http) => {
      const { access } = http.env;
      requirePermission(access, permission);
      const scoped = new ScopedConversations(longturn, access);
      const context = { ...http.env, longturn, scoped, http, maxBodyBytes };
      return handleRequest({ ...context, handleError: (error) => handleError(error, access) });
    });
  }
  app.notFound(() => {
    throw new HttpError('not_found', `There is no such route. ${basePath.replace(/\/$/, '')}/openapi.json lists them.`);
  });
  app.onError((error, http) => toErrorResponse(handleError(error, http.env.access)));

  async function handleApiRequest(request: Request, extra?: Extra): Promise<Response> {
    try {
      const authResult = await authorize(request, extra as Extra);
      if (authResult instanceof Response) return authResult;
      if (!authResult) throw new HttpError('unauthorized', 'Authentication is required.');
      const access = checkAccess(authResult);
      const isAccessUnchanged = async () => {
        try {
          const { scope, can } = ((await authorize(request, extra as Extra)) || {}) as Partial<Access>;
          return isDeepStrictEqual([scope, can], [access.scope, access.can]);
        } catch (error) {
          handleError(error);
          return false;
        }
      };
      return setPrivateHeaders(await app.fetch(request, { access, isAccessUnchanged }));
    } catch (error) {
      return setPrivateHeaders(toErrorResponse(handleError(error)));
    }
  }

  const router = new Hono<{ Bindings: { extra?: Extra } }>()
    .route(basePath, createLinkApp(longturn, onError))
    .notFound(({ req, env }) => handleApiRequest(req.raw, env.extra));
  return async (request, extra) => router.fetch(request, { extra });
}

/** The same URL returns different data for each tenant, so responses must not be cached. */
function setPrivateHeaders(response: Response): Response {
  if (!response.headers.has('cache-control')) response.headers.set('cache-control', 'no-store');
  response.headers.set('x-content-type-options', 'nosniff');
  return response;
}
