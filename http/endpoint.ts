import type { Context } from 'hono';
import { z } from 'zod';
import type { Longturn } from '../client/index.js';
import { hasPermission, requirePermission, type Access, type Permission } from './access.js';
import { readJson } from './body.js';
import { HttpError, type PublicError } from './errors.js';
import type { Projection } from './projection.js';
import { name } from './schemas.js';
import type { ScopedConversations } from './scope.js';

export interface RequestContext {
  longturn: Longturn;
  access: Access;
  scoped: ScopedConversations;
  http: Context;
  maxBodyBytes: number;
  /** Passes `error` to `onError` if it maps to a 5xx, and returns the form that is safe to send to the caller. */
  handleError(error: unknown): PublicError;
  /** Calls `authorize` again, and resolves with whether it grants the same scope and permissions. */
  isAccessUnchanged(): Promise<boolean>;
}

type PathParamNames<Path> = Path extends `${string}{${infer Name}}${infer Rest}` ? Name | PathParamNames<Rest> : never;

interface EndpointMetadata {
  operationId: string;
  summary: string;
  permission: Permission;
  status?: 200 | 201 | 202;
  isStream?: true;
  /** The type of a successful response. Default: JSON, or server-sent events if `isStream` is set. */
  mediaType?: string;
}

/** One route. Its schemas both validate requests and generate the OpenAPI document. */
export interface Endpoint extends EndpointMetadata {
  method: 'get' | 'post';
  path: string;
  query?: z.ZodObject;
  body?: z.ZodType;
  /** The schema of a successful response's body or, if `isStream` is set, of each event. */
  responseSchema: z.ZodType;
  handleRequest(context: RequestContext): Promise<Response>;
}

interface EndpointSpec<Path, Query extends z.ZodObject, Body, Answer, Result> extends EndpointMetadata {
  query?: Query;
  body?: z.ZodType<Body>;
  /** Default: `readJson`. */
  readBody?: typeof readJson;
  responseSchema: z.ZodType<Answer>;
  handle(
    request: RequestContext & { params: Record<PathParamNames<Path>, string>; query: z.output<Query>; body: Body },
  ): Promise<NoInfer<Answer & Result> | Response>;
  /** What a caller without `inspect` gets of the result. A `handle` that returns a `Response` must project it itself. */
  project: Projection<Result>;
}

/** A route with a `body` is a POST, and any other a GET. */
export function defineEndpoint<Path extends string, Query extends z.ZodObject, Body, Answer, Result>(
  path: Path,
  { handle, project, readBody = readJson, ...spec }: EndpointSpec<Path, Query, Body, Answer, Result>,
): Endpoint {
  async function handleRequest(context: RequestContext): Promise<Response> {
    const { access, scoped, http, maxBodyBytes } = context;
    const params = parseInput(z.record(z.string(), name), http.req.param(), 'The path');
    const query = (spec.query && parseInput(spec.query, http.req.query(), 'The query')) as z.output<Query>;
    const body = (spec.body && parseInput(spec.body, await readBody(http.req.raw, maxBodyBytes), 'The body')) as Body;
    const result = await handle({ ...context, params, query, body });
    if (result instanceof Response) return result;
    const openConversation = () => scoped.open(params.id!);
    const payload = hasPermission(access, 'inspect')
      ? result
      : await project(result, { access, scoped, openConversation });
    return Response.json(payload, { status: spec.status });
  }
  return { ...spec, method: spec.body ? 'post' : 'get', path, handleRequest };
}

/** Defines a route whose result has no part that `read` alone may see. */
export function defineInspectEndpoint<Path extends string, Query extends z.ZodObject, Answer>(
  path: Path,
  { summary, handle, ...spec }: Omit<EndpointSpec<Path, Query, unknown, Answer, unknown>, 'permission' | 'project'>,
): Endpoint {
  return defineEndpoint<Path, Query, unknown, Answer, unknown>(path, {
    ...spec,
    summary: `${summary}. Also needs the permission \`inspect\``,
    permission: 'read',
    handle: (request) => (requirePermission(request.access, 'inspect'), handle(request)),
    project: () => null,
  });
}

export function parseInput<Value>(schema: z.ZodType<Value>, value: unknown, partName: string): Value {
  const { data, error } = schema.safeParse(value);
  if (!error) return data;
  const { path, message } = error.issues[0]!;
  const location = path.length > 0 ? ` at \`${path.join('.')}\`` : '';
  throw new HttpError('invalid_input', `${partName} is invalid${location}: ${message}`.slice(0, 400));
}
