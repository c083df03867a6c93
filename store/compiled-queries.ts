import type { Compilable, CompiledQuery } from 'kysely';
import { LRUCache } from 'lru-cache';
import type { Db } from './schema.js';

/** A pure query builder. It may branch on booleans and absent arguments, but not on string, number or null values. */
export type Query<Args, Row> = (db: Db, args: Args) => Compilable<Row>;

export interface CachedQuery<Row = unknown> extends CompiledQuery<Row> {
  /** Tells the PostgreSQL driver to prepare the statement. */
  isFrequent?: true;
  /** Tells it not to wait for this statement of a transaction. Its error is thrown by the next query or the commit. */
  ignoresResult?: true;
}

const PARAMETER_MARKER = '?';
const MAX_SQL_CHARS = 200_000;

class Placeholder {
  constructor(readonly index: number) {}
}

/** Caches compiled SQL by argument shape, because Kysely takes longer to build a query than SQLite takes to run it. */
export class CompiledQueries {
  readonly #cachesByQuery = new Map<unknown, LRUCache<string, CompiledQuery>>();

  compile<Args extends object, Row>(db: Db, query: Query<Args, Row>, args: Args): CachedQuery<Row> {
    const values: unknown[] = [];
    const shape = JSON.stringify(args, (_key, value: unknown) => {
      const isParameter = value === null || typeof value === 'string' || typeof value === 'number';
      return isParameter ? (values.push(value), PARAMETER_MARKER) : value;
    });
    const shapeCache = this.#getShapeCache(query);
    let compiled = shapeCache.get(shape);
    if (!compiled) shapeCache.set(shape, (compiled = query(db, buildPlaceholderArgs(shape)).compile()));
    const parameters = compiled.parameters.map((value) => (value instanceof Placeholder ? values[value.index] : value));
    return { ...compiled, parameters, isFrequent: true };
  }

  #getShapeCache(query: unknown): LRUCache<string, CompiledQuery> {
    if (!this.#cachesByQuery.has(query))
      this.#cachesByQuery.set(
        query,
        new LRUCache({ maxSize: MAX_SQL_CHARS, sizeCalculation: ({ sql }) => sql.length }),
      );
    return this.#cachesByQuery.get(query)!;
  }
}

function buildPlaceholderArgs<Args>(shape: string): Args {
  let placeholderCount = 0;
  return JSON.parse(shape, (_key, value: unknown) =>
    value === PARAMETER_MARKER ? new Placeholder(placeholderCount++) : value,
  ) as Args;
}
