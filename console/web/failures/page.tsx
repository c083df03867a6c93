import { ChevronRight, CircleCheck, RotateCw } from 'lucide-react';
import { useState } from 'react';
import type { FailureGroup } from '../../../client/index.js';
import { useApiQuery } from '../api.js';
import { Badge, ConversationLink, EmptyState, FieldList, Loading, RelativeTime, Tabs } from '../components.js';
import { EscapedText } from '../content/value.js';
import { formatCount, formatDate, formatInteger } from '../format.js';
import { useHoverRetainedList } from '../hooks/lists.js';
import { getViewUrl, type Params } from '../route.js';
import { useUser } from '../session.js';
import { BulkRetryDialog } from './retry-dialog.js';
import { StackTrace } from './stack-trace.js';

const AGE_LABELS = { '': 'Any time', '1h': 'Last hour', '24h': 'Last day', '7d': 'Last week', '30d': '30 days' };
const POLL_MS = 5000;
const GROUP_LIMIT = 100;

export function Failures({ params: { newerThan, group: expandedId } }: { params: Params }) {
  const { data: groups, error } = useApiQuery<FailureGroup[]>('failures', { newerThan, limit: GROUP_LIMIT }, POLL_MS);
  const { rows, hoverProps } = useHoverRetainedList(groups ?? [], ({ id }) => id);
  const [retryGroup, setRetryGroup] = useState<FailureGroup>();
  const tabs = Object.entries(AGE_LABELS).map(([age, label]) => ({
    label,
    href: getViewUrl('failures', { newerThan: age }),
    isCurrent: age === (newerThan ?? ''),
  }));
  return (
    <>
      <header className="bar">
        <h1>Failures</h1>
      </header>
      <div className="filters">
        <Tabs tabs={tabs} />
      </div>
      <div className="scroll" key={newerThan}>
        {!groups && <Loading error={error} />}
        {groups?.length === 0 && (
          <EmptyState icon={CircleCheck} title="No failures">
            <p>Tool errors, and turns that fail or stop, are grouped here by their cause.</p>
          </EmptyState>
        )}
        <div {...hoverProps}>
          {rows.map((group) => (
            <details key={group.id} className="record failure" open={group.id === expandedId}>
              <GroupSummary group={group} />
              <GroupDetail group={group} newerThan={newerThan} onRetry={() => setRetryGroup(group)} />
            </details>
          ))}
        </div>
        {groups?.length === GROUP_LIMIT && <p className="empty muted">These are the {GROUP_LIMIT} largest groups.</p>}
      </div>
      {retryGroup && (
        <BulkRetryDialog group={retryGroup} newerThan={newerThan} onClose={() => setRetryGroup(undefined)} />
      )}
    </>
  );
}

function GroupSummary({ group }: { group: FailureGroup }) {
  const { title, count, openCount, reportedCount, lastAt } = group;
  return (
    <summary>
      <ChevronRight className="chevron" aria-hidden />
      <div className="cause">
        <strong>
          <EscapedText text={title} />
        </strong>
        <small>
          {openCount > 0 && <Badge tone="failed">{formatInteger(openCount)} open</Badge>}
          {reportedCount > 0 && <Badge tone="waiting">{formatInteger(reportedCount)} reported to the model</Badge>}
          {openCount + reportedCount === 0 && <Badge tone="stopped">Closed</Badge>}
          <span>
            {formatCount(count, 'conversation')}, last seen <RelativeTime at={lastAt} />
          </span>
        </small>
      </div>
      <Trend trend={group.trend} />
    </summary>
  );
}

function Trend({ trend: { startAt, intervalMs, counts } }: { trend: FailureGroup['trend'] }) {
  const maxCount = Math.max(1, ...counts);
  const hours = (counts.length * intervalMs) / 3_600_000;
  const period = hours < 1 ? `${Math.round(hours * 60)} min` : hours <= 24 ? `${hours} h` : `${hours / 24} days`;
  return (
    <figure className="trend">
      <svg
        viewBox={`0 0 ${counts.length * 8} 32`}
        preserveAspectRatio="none"
        role="img"
        aria-label={`Failures in the last ${period}: ${counts.join(', ')}`}
      >
        {counts.map((count, index) => {
          const height = count === 0 ? 1 : 3 + (count / maxCount) * 29;
          return (
            <rect
              key={index}
              className={count === 0 ? 'zero' : undefined}
              x={index * 8}
              y={32 - height}
              width={6}
              height={height}
            >
              <title>{`${formatCount(count, 'failure')} from ${formatDate(startAt + index * intervalMs)}`}</title>
            </rect>
          );
        })}
      </svg>
      <figcaption>
        <span>{period} ago</span> <span>now</span>
      </figcaption>
    </figure>
  );
}

function GroupDetail({ group, newerThan, onRetry }: { group: FailureGroup; newerThan?: string; onRetry(): void }) {
  const { id, count, failureCount, openCount, firstAt, lastAt, builds, examples } = group;
  const { isOperator } = useUser();
  const exampleLinks = examples.map(({ conversation, step }, index) => (
    <div key={index}>
      <ConversationLink id={conversation} /> <small>step {step}</small>
    </div>
  ));
  return (
    <div className="inside">
      <section>
        <h3>Latest error</h3>
        <StackTrace error={examples[0]!.error} />
      </section>
      <section>
        <FieldList
          fields={[
            ['Group', <code key="id">{id}</code>],
            ['Failures', formatInteger(failureCount)],
            ['First', formatDate(firstAt)],
            ['Last', formatDate(lastAt)],
            ['Builds', <EscapedText key="builds" text={builds.join(', ') || 'Not recorded'} />],
            ['Examples', exampleLinks],
          ]}
        />
        <div className="actions">
          {isOperator && openCount > 0 && (
            <button className="primary" onClick={onRetry}>
              <RotateCw aria-hidden /> Retry the group
            </button>
          )}
          <a className="button" href={getViewUrl('conversations', { failureGroup: id, newerThan })}>
            List {formatCount(count, 'conversation')}
          </a>
        </div>
      </section>
    </div>
  );
}
