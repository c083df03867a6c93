import { z } from 'zod';
import type { Endpoint } from './endpoint.js';
import { errorResponse } from './schemas.js';

function toJsonSchema(schema: z.ZodType) {
  const { $schema: _dialect, ...jsonSchema } = z.toJSONSchema(schema, { io: 'input' });
  return jsonSchema;
}

const toMediaTypes = (schema: z.ZodType, type = 'application/json') => ({ [type]: { schema: toJsonSchema(schema) } });

function getParameters({ path, query = z.object(), isStream }: Endpoint) {
  const schema = { type: 'string' };
  return [
    ...Array.from(path.matchAll(/{(\w+)}/g), ([, name]) => ({ name, in: 'path', required: true, schema })),
    ...Object.entries(toJsonSchema(query).properties ?? {}).map(([name, schema]) => ({ name, in: 'query', schema })),
    ...(isStream && 'after' in query.shape ? [{ name: 'Last-Event-ID', in: 'header', schema }] : []),
  ];
}

function toOperation(endpoint: Endpoint) {
  const { operationId, summary, permission, body, responseSchema, isStream, mediaType, status = 200 } = endpoint;
  return {
    operationId,
    summary,
    description: `Needs the permission \`${permission}\`.`,
    parameters: getParameters(endpoint),
    requestBody: body && { required: true, content: toMediaTypes(body) },
    responses: {
      [status]: {
        description: 'Success',
        content: toMediaTypes(responseSchema, isStream ? 'text/event-stream' : mediaType),
      },
      default: { description: 'Failure', content: toMediaTypes(errorResponse) },
    },
  };
}

const API_DESCRIPTION =
  "The permission `read` shows messages, the assistant's text, and the names and states of calls. Context, thinking, " +
  "tool inputs and results, `output`, error details, cost and sub-agents' conversations also need `inspect`; without " +
  "it those fields are omitted, and a sub-agent's conversation is a 404 except on approve, deny and respond. " +
  '`decide` shows the input of a call while it waits for a person.';

export function createOpenApiDocument(endpoints: Endpoint[], basePath: string) {
  const paths: Record<string, object> = {};
  for (const endpoint of endpoints) {
    paths[endpoint.path] = { ...paths[endpoint.path], [endpoint.method]: toOperation(endpoint) };
  }
  const info = { title: 'Longturn', version: '1', description: API_DESCRIPTION };
  return { openapi: '3.1.0', info, servers: [{ url: basePath }], paths };
}
