import { mkdir, realpath } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join, relative, sep } from 'node:path';
import { toDefinitionError } from '../../agent/schema.js';
import type { Context, ManagedWorkspace, ToolCall } from '../../agent/types.js';
import type { FileOptions } from '../../protocol/files/options.js';
import { checkOptions } from '../../protocol/options.js';

/** The lane that `bash` and `textEditor` share, so that a step's commands and edits run in the model's order. */
export const WORKSPACE_LANE = 'workspace';

export interface WorkspaceOptions<C = Context> {
  /** The parent of all workspaces. Default `longturn/workspaces` in `$XDG_STATE_HOME` or `~/.local/state`. */
  root?: string;
  /** The working directory, such as a checkout, to use instead of the conversation's files. It is not saved. */
  workspace?: string | ((call: ToolCall<C>) => string);
  /** What is saved of the conversation's files. It applies to the agent's other workspace tools too. */
  files?: FileOptions;
}

export function checkWorkspaceOptions<C>(owner: string, options: WorkspaceOptions<C>): void {
  for (const name of ['root', 'files'] as const) {
    if (options[name] === undefined || options.workspace === undefined) continue;
    throw toDefinitionError(
      `${owner} has both \`${name}\` and \`workspace\`, so \`${name}\` would have no effect. Remove one.`,
    );
  }
  const names = { exclude: true, maxFileBytes: true, maxTotalBytes: true, maxFileCount: true } as const;
  checkOptions(`The \`files\` of ${owner}`, options.files, names, 'invalid_definition');
  const { exclude = [], ...limits } = options.files ?? {};
  if (!Array.isArray(exclude) || !exclude.every((name) => typeof name === 'string' && /^[^/*]+$/.test(name)))
    throw toDefinitionError(`${owner} needs \`files.exclude\` to be a list of directory names, with no "/" or "*".`);
  for (const [name, limit] of Object.entries(limits)) {
    if (limit !== undefined && !(Number.isSafeInteger(limit) && limit > 0))
      throw toDefinitionError(`${owner} needs \`files.${name}\` to be a positive integer; got ${limit}.`);
  }
}

/** Returns undefined for a directory that the user names with `workspace`, which is neither saved nor restored. */
export function getManagedWorkspace<C>(
  { root, workspace, files = {} }: WorkspaceOptions<C>,
  sessions?: ManagedWorkspace['sessions'],
): ManagedWorkspace | undefined {
  return workspace === undefined ? { getRoot: () => root ?? getDefaultRoot(), options: files, sessions } : undefined;
}

/** Returns the real path of the workspace of `call`, and creates the directory if it does not exist. */
export async function openWorkspace<C>({ root, workspace }: WorkspaceOptions<C>, call: ToolCall<C>): Promise<string> {
  const directory =
    typeof workspace === 'function'
      ? workspace(call)
      : (workspace ?? join(root ?? getDefaultRoot(), call.conversationKey));
  await mkdir(directory, { recursive: true, mode: 0o700 });
  return realpath(directory);
}

/** Returns `path` relative to the workspace if it is within one of `workspaceAliases`, and otherwise unchanged. */
export function resolveAlias(path: string, { workspaceAliases = [] }: ToolCall<unknown>): string {
  const alias = workspaceAliases.find((directory) => isWithin(directory, path));
  return alias === undefined ? path : relative(alias, path);
}

// Outside the project directory, so that `..` reaches neither the journal nor an .env file.
function getDefaultRoot(): string {
  return join(process.env.XDG_STATE_HOME || join(homedir(), '.local', 'state'), 'longturn', 'workspaces');
}

export function isWithin(directory: string, path: string): boolean {
  return join(path, sep).startsWith(join(directory, sep));
}
