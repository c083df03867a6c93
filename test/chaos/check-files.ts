// The tenth promise. Like the rest of the checker, it imports no Longturn code.
import { isDeepStrictEqual as isEqual } from 'node:util';

/** Appends, creates, deletes and overwrites with the same size. A kill during its `sleep` leaves half of that done. */
export const createFileCommand = (token) =>
  `echo ${token} >>log; rm -f last-*; sleep 0.4; mkdir -p marks; : >marks/${token}; echo ${token} >last; : >last-${token} # ${token}`;

/** The content of each file after the commands with `tokens`. */
function computeExpectedFiles(tokens) {
  if (tokens.length === 0) return {};
  return {
    log: tokens.map((token) => `${token}\n`).join(''),
    last: `${tokens.at(-1)}\n`,
    [`last-${tokens.at(-1)}`]: '',
    ...Object.fromEntries(tokens.map((token) => [`marks/${token}`, ''])),
  };
}

export function* checkFiles({ id, getRecords, getEntries }, { views }) {
  const runs = getRecords('effect').filter(({ tool }) => tool === 'bash');
  const results = getEntries('result').filter(({ tool, outcome }) => tool === 'bash' && outcome === 'ran');
  const getToken = ({ call }) => runs.find((run) => run.call === call)?.input.command.split('# ')[1];
  const getFilesBefore = (seq) => computeExpectedFiles(results.filter((result) => result.seq < seq).map(getToken));
  for (const { call, files } of runs) {
    const expected = getFilesBefore(getEntries('started').find((entry) => entry.call === call)?.seq);
    if (!isEqual(files, expected)) yield `${call} saw ${JSON.stringify(files)}; expected ${JSON.stringify(expected)}`;
  }
  if (!isEqual(views.get(id)?.files ?? {}, getFilesBefore(Infinity)))
    yield 'the stored files are not those that the committed calls left';
}

/** Counts the `bash` calls that ran on another disk than the conversation's previous one. */
export function countDiskChanges(auditLog) {
  const lastDisks = new Map();
  return auditLog.filter(({ tool, conversation, disk }) => {
    if (tool !== 'bash') return false;
    const isChange = (lastDisks.get(conversation) ?? disk) !== disk;
    lastDisks.set(conversation, disk);
    return isChange;
  }).length;
}
