import type { ErrorDetail } from '../../protocol/failures/error-detail.js';
import { getFailureCause, type FailureEntry, type FailureStatus } from '../../protocol/failures/occurrences.js';
import { getFailureTitle } from '../../protocol/failures/signature.js';
import type { ErrorKind } from '../../protocol/outcome.js';
import { toBareEntry, type Reader } from '../reader.js';

/** One error of a tool, or one turn that failed or stopped. */
export interface Failure {
  /** The id and the title of its failure group. */
  group: string;
  title: string;
  conversation: string;
  agent: string;
  step: number;
  at: number;
  status: FailureStatus;
  kind: ErrorKind;
  /** For the failure of a sub-agent, `tool` is the one that failed in the sub-agent. */
  tool?: string;
  call?: string;
  /** The build of the worker that recorded it. */
  build?: string;
  error: ErrorDetail;
}

/** Selects failures, as `f`, with their conversation `c` and the entry that holds their cause. */
export function selectFailures({ db }: Reader) {
  return db
    .selectFrom('longturn_failures as f')
    .innerJoin('longturn_conversations as c', 'c.uuid', 'f.conversation')
    .innerJoin('longturn_entries as e', (join) =>
      join.onRef('e.conversation', '=', 'f.conversation').onRef('e.seq', '=', 'f.cause_seq'),
    )
    .select(['f.group_id', 'f.step', 'f.at', 'f.status', 'f.call', 'f.build', 'c.id', 'c.agent'])
    .select(['e.seq', 'e.type', 'e.turn', 'e.facts', 'e.content']);
}

export async function readFailures({ codec }: Reader, query: ReturnType<typeof selectFailures>): Promise<Failure[]> {
  return (await query.execute()).map((row) => {
    const { group_id: group, id: conversation, agent, step, at, status, call, build } = row;
    const cause = getFailureCause({ ...toBareEntry(row), content: codec.decode(row.content!) } as FailureEntry);
    const title = getFailureTitle(cause);
    return {
      group,
      title,
      conversation,
      agent,
      step,
      at,
      status,
      call: call ?? undefined,
      build: build ?? undefined,
      ...cause,
    };
  });
}

/** The failures of one conversation, oldest first, or only the one at `seq`. */
export function listFailures(reader: Reader, uuid: string, seq?: number): Promise<Failure[]> {
  const query = selectFailures(reader).where('f.conversation', '=', uuid).orderBy('f.seq');
  return readFailures(reader, seq === undefined ? query : query.where('f.seq', '=', seq));
}

/** The index rows of one conversation's failures, oldest first. Reads no content. */
export function listFailureRows({ db }: Reader, uuid: string) {
  return db.selectFrom('longturn_failures').selectAll().where('conversation', '=', uuid).orderBy('seq').execute();
}
