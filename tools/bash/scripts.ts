// The shell code around each command. It must also run on bash 3.2, which macOS has.

// The status record after each command's output: "exit code, NUL, directory, NUL, variable names" between delimiters.
const STATUS_FORMAT = String.raw`'\0%s%s\0%s\0%s\0%s'`;

// The first `cat` gets EOF however the worker exits, even while the shell is busy; `kill` then ends the process group.
// The last `cat` gives the shell a pipe: on Node's socket, /dev/stdout and /dev/stderr cannot be opened.
export const SUPERVISOR_SCRIPT = `{ cat; kill -KILL 0; } | {
  bash --noprofile --norc 2>&1 63>&1; printf ${STATUS_FORMAT} "$0" $? '' '' "$0"; } | { cat; kill -KILL 0; }`;

// Bash runs the ERR trap exactly where `set -e` would exit. This one ends only the command: it returns from each function
// and sourced file, then breaks out of the loop around `eval`. A subshell still exits, as does a shell with an EXIT trap.
const ERREXIT_TRAP =
  '{ __longturn_code=$?; if [[ ($- = *e* || ${__longturn_status-}) && $BASH_SUBSHELL = 0 && ${BASHPID-$$} = $$ && ' +
  '! $(builtin trap -p EXIT) ]]; then __longturn_status=$__longturn_code; ' +
  'builtin return "$__longturn_status" || { builtin set +e; builtin break 9999; }; fi; } 2>/dev/null';

// These options and traps would make a later command fail, end the shell or trace this script.
const RESET_SCRIPT =
  '{ builtin : "${__longturn_status=$?}"; builtin trap - ERR DEBUG RETURN; ' +
  'builtin set +eutvx +o pipefail +o posix; builtin shopt -u failglob; } >/dev/null 2>&1';

// Unlike `$(compgen -v)`, this starts no process, which would count against `maxProcesses`.
const VARIABLE_NAMES = [...'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_'].map((first) => `"\${!${first}@}"`);
const LIST_VARIABLES_SCRIPT = `builtin printf -v __longturn_names '%s\\n' ${VARIABLE_NAMES.join(' ')}`;

export function quoteArgument(text: string): string {
  return `'${text.replaceAll("'", String.raw`'\''`)}'`;
}

/** Returns the input that makes the shell run `command` and then print the status record. */
export function buildCommandScript(command: string, delimiter: string): string {
  // The redirections stop the command from reading the next command, or from redirecting the status with `exec`.
  const evalScript = `builtin eval ${quoteArgument(command)} </dev/null >&63 2>&63 63>&-`;
  const fields = `${delimiter} "$__longturn_status" "\${PWD-.}" "$__longturn_names" ${delimiter}`;
  const lines = [
    [
      'builtin set -E',
      `builtin trap ${quoteArgument(ERREXIT_TRAP)} ERR`,
      `for _ in 1; do ${evalScript}; done`,
      RESET_SCRIPT,
    ],
    // Some errors, such as too many arguments to a builtin, discard the rest of a line, so this one resets again. It starts
    // with a simple command, because bash does not recognize a reserved word there after a syntax error in `eval`.
    [
      'builtin : "${__longturn_status=$?}"',
      RESET_SCRIPT,
      LIST_VARIABLES_SCRIPT,
      `builtin printf ${STATUS_FORMAT} ${fields}`,
      'builtin unset "${!__longturn_@}"',
    ],
  ];
  return lines.map((commands) => `${commands.join('; ')}\n`).join('');
}
