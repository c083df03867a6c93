import { ToolError } from '@anthropic-ai/sdk/lib/tools/ToolError';
import type { ToolCall } from '../../agent/types.js';
import { quoteArgument } from './scripts.js';
import type { Shell, ShellState } from './shell.js';

const STATE_KEY = 'bash/state';

function describeLoss(exceededLimit?: string): string {
  const cause = exceededLimit
    ? `a background job exceeded the sandbox's ${exceededLimit}`
    : 'its worker stopped, or it was idle, killed or exited';
  return `The previous shell was lost (${cause}), and with it its variables, functions and background jobs.`;
}

export function saveState(call: ToolCall<unknown>, state: ShellState | undefined): Promise<void> {
  return call.storage(call.conversationKey, (texts) =>
    state ? texts.set(STATE_KEY, JSON.stringify(state)) : texts.delete(STATE_KEY),
  );
}

/**
 * Restores the lost shell's working directory in `shell`, and returns a notice for the model. Throws if `command` would
 * now behave differently, like `rm -r *` in another directory or `rm -r $BUILD/*` with `BUILD` unset.
 */
export async function restoreShellState(
  shell: Shell,
  command: string,
  call: ToolCall<unknown>,
  exceededLimit?: string,
): Promise<string> {
  const savedJson = await call.storage(call.conversationKey, (texts) => texts.get(STATE_KEY));
  if (savedJson === undefined) return '';
  const previous = JSON.parse(savedJson) as ShellState;
  const { exitCode, state, output } = await shell.run(buildChangeDirectory(previous.directory, call), call.signal);
  if (!state) throw new Error(`The shell did not start: ${output}`);
  await saveState(call, state);

  const lostMessage = describeLoss(exceededLimit);
  const createError = (reason: string) => new ToolError(`${lostMessage} This command was not run, because ${reason}.`);
  if (exitCode !== 0) throw createError(`${previous.directory} is gone. The new shell is in ${state.directory}`);
  const usedNames = [...command.matchAll(/\$\{?(\w+)/g)].map(([, name = '']) => name);
  const unsetName = usedNames.find((name) => previous.variables.includes(name) && !state.variables.includes(name));
  if (unsetName) throw createError(`it uses $${unsetName}. The new shell is in ${state.directory}`);
  return `[${lostMessage} This ran in a new one, in ${state.directory}.]`;
}

/** A new shell starts in the workspace, which is named by the conversation's key but may be under another `root`. */
function buildChangeDirectory(directory: string, { conversationKey }: ToolCall<unknown>): string {
  const suffix = `/${conversationKey}`;
  const index = directory.indexOf(suffix);
  const absoluteCommand = `cd -- ${quoteArgument(directory)}`;
  if (index < 0) return absoluteCommand;
  const relativeCommand = `cd -- ${quoteArgument(`.${directory.slice(index + suffix.length)}`)}`;
  return `if [[ $PWD == *${quoteArgument(suffix)} ]]; then ${relativeCommand}; else ${absoluteCommand}; fi`;
}
