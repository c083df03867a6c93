import type { Reader } from './reader.js';
import type { Tables } from './schema.js';

export type Reservation = Tables['longturn_reservations'];

/** A conversation that has stopped running releases its reservation within this time, unless its run was lost. */
const RELEASE_TIMEOUT_MS = 60_000;

function selectLiveReservations(reader: Reader, payer: string, granted: Reservation['granted']) {
  return reader.db
    .selectFrom('longturn_reservations as r')
    .innerJoin('longturn_conversations as c', 'c.uuid', 'r.conversation')
    .where('r.payer', '=', payer)
    .where('r.granted', '=', granted)
    .where((eb) => eb('c.status', '=', 'running').or('c.updated_at', '>', reader.getTimeSql(-RELEASE_TIMEOUT_MS)));
}

/** The totals of the reservations that one payer has granted. */
export async function sumReservations(
  reader: Reader,
  payer: string,
): Promise<Record<'usd' | 'tokens' | 'count', number>> {
  const { usd, tokens, count } = await selectLiveReservations(reader, payer, 1)
    .select(({ fn }) => [fn.sum('r.usd').as('usd'), fn.sum('r.tokens').as('tokens'), fn.countAll().as('count')])
    .executeTakeFirstOrThrow();
  return { usd: Number(usd), tokens: Number(tokens), count: Number(count) };
}

/** The first reservations that wait for one payer, each with its conversation's id. Batch requests come last. */
export function listWaiters(reader: Reader, payer: string, limit: number): Promise<(Reservation & { id: string })[]> {
  const query = selectLiveReservations(reader, payer, 0).selectAll('r').select('c.id');
  return query.orderBy('r.is_batch').orderBy('r.queued_at').limit(limit).execute();
}

export async function insertReservations({ db }: Reader, reservations: Reservation[]): Promise<void> {
  if (reservations.length > 0) await db.insertInto('longturn_reservations').values(reservations).execute();
}

/** Returns the deleted reservations. */
export function deleteReservations({ db }: Reader, conversation: string): Promise<Reservation[]> {
  return db.deleteFrom('longturn_reservations').where('conversation', '=', conversation).returningAll().execute();
}
