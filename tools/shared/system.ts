import which from 'which';
import { LongturnError } from '../../protocol/errors.js';

const INHERITED_VARIABLES = ['PATH', 'LANG', 'LC_ALL', 'LC_CTYPE', 'TZ', 'USER', 'LOGNAME'];

/** The environment variables that a child process inherits. An allow-list, since any other may hold a secret. */
export function getChildEnvironment(...extraNames: string[]): Record<string, string> {
  const allowedNames = [...INHERITED_VARIABLES, ...extraNames];
  return Object.fromEntries(
    Object.entries(process.env).filter((entry): entry is [string, string] => allowedNames.includes(entry[0])),
  );
}

/** The path of the first of `commands` that exists. */
export async function findProgram(commands: string[], hint: string): Promise<string> {
  for (const command of commands) {
    const path = await which(command, { nothrow: true });
    if (path) return path;
  }
  throw new LongturnError('missing_dependency', `The program ${commands[0]} was not found: ${hint}.`);
}

export { getErrorCode } from '../../protocol/errors.js';
