// Turns the worker's `anthropic` option into the clients that activities use.
import { createHash, randomUUID } from 'node:crypto';
import { stringify } from 'safe-stable-stringify';
import type { ClientBinding, ModelClient, Runtime } from '../activities/runtime.js';
import type { Context } from '../agent/types.js';
import type { ServiceOptions } from './options.js';
import { detectPlatform } from './platform.js';
import { createClientRedaction } from './secrets.js';

/** The client of a worker whose `anthropic` is a function, so that no request can use another tenant's credentials. */
export const UNBOUND_CLIENT: ModelClient = {
  beta: {
    messages: {
      stream() {
        throw new Error("The worker's `anthropic` is a function, and the activity has not called `bindClient`.");
      },
    },
  },
};

export function createClientResolver({ anthropic, platform }: ServiceOptions): Runtime['resolveClient'] {
  if (typeof anthropic !== 'function') return undefined;
  return async (context: Context): Promise<ClientBinding> => {
    const client = await anthropic({ context });
    // The error names only the type, since the value may be a key.
    if (typeof client?.beta?.messages?.stream !== 'function')
      throw new Error(
        `it must return one of the SDK's clients; got ${client == null ? client : `type ${typeof client}`}.`,
      );
    return {
      anthropic: client,
      platform: platform ?? detectPlatform(client),
      filesApi: client.beta.files,
      ...createClientRedaction(client),
      getFingerprint: () => getFingerprint(client),
    };
  };
}

const objectIds = new WeakMap<object, string>();

function getObjectId(value: object): string {
  if (!objectIds.has(value)) objectIds.set(value, randomUUID());
  return objectIds.get(value)!;
}

/** Equal for two clients only if all their settings are. A setting such as `fetch` or a token provider counts by identity. */
function getFingerprint(client: ModelClient): string {
  const options: unknown = Reflect.get(client, '_options');
  if (!options) return getObjectId(client);
  // A subclass for a cloud platform keeps its region and credentials in fields of its own.
  const fields = Object.entries(client).filter(([, value]) => typeof value !== 'object');
  const settings = stringify([client.constructor, options, fields], (_key, value: unknown) => {
    const isData = Object(value) !== value || Array.isArray(value) || (value as object).constructor === Object;
    return isData ? value : getObjectId(value as object);
  });
  return createHash('sha256').update(settings!).digest('hex');
}
