import { Network } from 'lucide-react';
import { useState } from 'react';
import type { ConversationStatus, TreeNode } from '../../../client/index.js';
import { getApiPath, useApiQuery } from '../api.js';
import { Badge, EmptyState, Loading, LoadMoreButton } from '../components.js';
import { EscapedText } from '../content/value.js';
import { formatDuration, formatInteger, formatUsd } from '../format.js';
import { getConversationUrl } from '../route.js';

const TREE_POLL_MS = 5000;
const PAGE_SIZE = 200;

export function SubAgentTree({ snapshot: { id } }: { snapshot: ConversationStatus }) {
  const { data: nodes, error } = useApiQuery<TreeNode[]>(`${getApiPath(id)}/tree`, undefined, TREE_POLL_MS);
  const [rowCount, setRowCount] = useState(PAGE_SIZE);
  if (!nodes) return <Loading error={error} />;
  if (nodes.length === 1) return <EmptyState icon={Network} title="No sub-agents" />;
  return (
    <div className="scroll">
      <table className="rows tree" aria-label="Sub-agents">
        <thead>
          <tr>
            <th>Agent</th>
            <th>Status</th>
            <th className="number wide">Steps</th>
            <th className="number">Time</th>
            <th className="number wide">Own cost</th>
            <th className="number">Cost</th>
          </tr>
        </thead>
        <tbody>
          {nodes.slice(0, rowCount).map((node) => (
            <tr key={node.id}>
              <td>
                <div className="id">
                  {Array.from({ length: node.depth }, (_, index) => (
                    <i key={index} className="indent" />
                  ))}
                  <a href={getConversationUrl(node.id)} title={node.id}>
                    <EscapedText text={node.agent} />
                  </a>
                  <small className="truncated wide">
                    <EscapedText text={node.id} />
                  </small>
                </div>
              </td>
              <td>
                <Badge tone={node.status} />
              </td>
              <td className="number wide">{formatInteger(node.steps)}</td>
              <td className="number">{formatDuration(node.durationMs)}</td>
              <td className="number wide">{formatUsd(node.ownUsage.usd)}</td>
              <td className="number">{formatUsd(node.usage.usd)}</td>
            </tr>
          ))}
        </tbody>
      </table>
      {nodes.length > rowCount && <LoadMoreButton onClick={() => setRowCount(rowCount + PAGE_SIZE)} />}
    </div>
  );
}
