import { Option, type Command } from 'commander';
import type { Filter, Page } from '../client/index.js';
import { ERROR_KINDS, STATUSES } from '../protocol/outcome.js';
import { createContextOption, createIntegerParser, type GlobalFlags } from './flags.js';
import { printStderr } from './output.js';

const PAGE_SIZE = 1000;
const DEFAULT_ROW_LIMIT = 100;

const appendValues = (value: string, previous: string[] = []) => [...previous, ...value.split(',')];

/** The client validates the filter values, and its errors list the valid ones. */
export function addFilterFlags(command: Command): Command {
  return command
    .option('--status <status,...>', STATUSES.join(', '), appendValues)
    .option('--agent <name>', "only this agent's")
    .addOption(new Option('--error-kind <kind>', 'only those that ended with this error').choices(ERROR_KINDS))
    .option('--failure-group <id>', 'only those with a failure in this group, as `longturn failures` lists')
    .addOption(createContextOption('only those whose context has these fields'))
    .option('--older-than <age>', 'last changed longer ago than this, such as 12h or 30d')
    .option('--newer-than <age>', 'last changed more recently than this');
}

export function addCallFilterFlags(command: Command): Command {
  return command
    .option('--conversation <id>', "only this conversation's and its sub-agents'")
    .option('--agent <name>', "only this agent's")
    .option('--tool <name>', 'only calls of this tool')
    .addOption(createContextOption('only conversations whose context has these fields'));
}

export function pickFilter({ status, agent, errorKind, failureGroup, context, olderThan, newerThan }: Filter): Filter {
  return { status, agent, errorKind, failureGroup, context, olderThan, newerThan };
}

export function hasFilter(flags: Filter): boolean {
  return Object.values(pickFilter(flags)).some((value) => value !== undefined);
}

export function addPagingFlags(command: Command): Command {
  return command
    .option(
      '--limit <n>',
      `at most this many (default: ${DEFAULT_ROW_LIMIT}, or all with --json)`,
      createIntegerParser(1),
    )
    .option('--after <cursor>', 'those after the item with this cursor');
}

/** Reads up to `limit` items and passes them to `printItems`. If more exist, prints the cursor for `--after`. */
export async function printPagedList<Item extends { cursor: string }>(
  { json, limit = json ? Infinity : DEFAULT_ROW_LIMIT, after }: GlobalFlags & Page,
  readPage: (page: Page) => Promise<Item[]>,
  printItems: (items: Item[]) => void | Promise<void>,
): Promise<void> {
  const items: Item[] = [];
  while (items.length <= limit) {
    const pageSize = Math.min(PAGE_SIZE, limit + 1 - items.length);
    const page = await readPage({ limit: pageSize, after: items.at(-1)?.cursor ?? after });
    items.push(...page);
    if (page.length < pageSize) break;
  }
  await printItems(items.slice(0, limit));
  if (items.length > limit)
    printStderr(`There are more. Raise --limit, or go on with --after ${items[limit - 1]!.cursor}`);
}
