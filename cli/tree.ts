import columnify from 'columnify';
import type { TreeNode } from '../client/index.js';
import { describeStatus, formatCost } from './describe.js';
import { formatDuration, toSingleLine } from './text.js';

/** `columnify` collapses white space, so the tree's prefixes are added after it has aligned the other columns. */
export function formatTree(nodes: TreeNode[]): string[] {
  const rows = nodes.map((node) => ({
    status: describeStatus(node) + (node.errorKind && node.status === 'failed' ? ` (${node.errorKind})` : ''),
    steps: node.steps,
    time: formatDuration(node.durationMs),
    'own cost': formatCost(node.ownUsage),
    cost: formatCost(node.usage),
  }));
  const config = Object.fromEntries(
    ['steps', 'time', 'own cost', 'cost'].map((name) => [name, { align: 'right' } as const]),
  );
  const lines = columnify(rows, { columnSplitter: '  ', config }).split('\n');
  const labels = ['AGENT', ...getPrefixes(nodes).map((prefix, index) => prefix + toSingleLine(nodes[index]!.agent))];
  const width = labels.reduce((max, label) => Math.max(max, label.length), 0);
  const ids = ['ID', ...nodes.map(({ id }) => toSingleLine(id))];
  return lines.map((line, index) => `${labels[index]!.padEnd(width)}  ${line}  ${ids[index]}`);
}

function getPrefixes(nodes: TreeNode[]): string[] {
  // Going backwards: whether a later node at each depth has the same parent.
  let hasLaterSibling: boolean[] = [];
  const prefixes = nodes.toReversed().map(({ depth }) => {
    const ancestorFlags = Array.from({ length: depth }, (_, index) => hasLaterSibling[index] ?? false);
    const lines = ancestorFlags.slice(1).map((hasSibling) => (hasSibling ? '│  ' : '   '));
    const prefix = depth === 0 ? '' : lines.join('') + (hasLaterSibling[depth] ? '├─ ' : '└─ ');
    hasLaterSibling = [...ancestorFlags, true];
    return prefix;
  });
  return prefixes.reverse();
}
