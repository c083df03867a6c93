import { isUtf8 } from 'node:buffer';
import { statSync } from 'node:fs';
import { readFile, realpath } from 'node:fs/promises';
import type { Agent } from '../../agent/types.js';
import { LongturnError } from '../../protocol/errors.js';
import type { WorkerOptions } from '../../worker/options.js';

/** What an agent file exports, as options for `createWorker`. */
export interface AgentFile extends WorkerOptions {
  agents: Agent[];
}

const EXTENSIONS = /\.([cm]?[jt]s|[jt]sx)$/;

/** Loads a TypeScript or JavaScript file whose default export is an agent or an array of agents. */
export async function loadAgentFile(file: string): Promise<AgentFile> {
  return (await loadAgentModule(file)).options;
}

/** Like `loadAgentFile`, and also returns all of the file's exports. */
export async function loadAgentModule(
  file: string,
): Promise<{ options: AgentFile; exported: Record<string, unknown> }> {
  const toError = (reason: string) => new LongturnError('invalid_definition', `${file} ${reason}`);
  if (!statSync(file, { throwIfNoEntry: false })?.isFile()) {
    throw toError('is not a file. Give the path of an agent file; `longturn init` writes one.');
  }
  if (!EXTENSIONS.test(file)) throw toError('is not an agent file. Give a TypeScript or JavaScript file.');
  // Node would load a file in another encoding without an error, and corrupt the non-ASCII text of its prompts.
  if (!isUtf8(await readFile(file))) throw toError('is not UTF-8. Save it in that encoding.');

  const [{ isAgent }, { importFile }] = await Promise.all([import('../../agent/types.js'), import('./import.js')]);
  const exported = await importFile(await realpath(file));
  const agents = [exported.default].flat();
  if (agents.length === 0 || !agents.every(isAgent)) {
    throw toError('must have an agent, or an array of agents, as its default export: `export default defineAgent(…)`.');
  }
  const { onEvent, worker = {} } = exported;
  if (onEvent !== undefined && typeof onEvent !== 'function') throw toError('must export `onEvent` as a function.');
  if (typeof worker !== 'object' || worker === null) throw toError("must export `worker` as `createWorker`'s options.");
  return { options: { ...worker, ...(onEvent && { onEvent: onEvent as AgentFile['onEvent'] }), agents }, exported };
}
