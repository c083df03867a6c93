import { MessagesSquare, Plus, SearchX } from 'lucide-react';
import { useRef, useState } from 'react';
import type { Summary } from '../../client/index.js';
import { STATUSES } from '../../protocol/outcome.js';
import { getTotalTokens } from '../../protocol/usage.js';
import { getApiPath, getJson, POLL_MS, useApiMutation, useApiQuery, usePagedList } from './api.js';
import {
  Badge,
  ConversationLink,
  Dialog,
  EmptyState,
  Loading,
  LoadMoreButton,
  RelativeTime,
  Tabs,
} from './components.js';
import { EscapedText } from './content/value.js';
import { formatUsd, parseJsonObject, formatCompact, formatInteger, formatLabel } from './format.js';
import { Form, TextArea, TextInput } from './forms.js';
import { createRandomId, useDraft } from './hooks/draft.js';
import { useShortcuts } from './hooks/input-guards.js';
import { useHoverRetainedList, useScrollRestoration } from './hooks/lists.js';
import { navigateToRoute, getViewUrl, getConversationUrl, type Params } from './route.js';
import { useUser } from './session.js';

const AGE_LABELS = { '1h': 'Last hour', '24h': 'Last day', '7d': 'Last week', '30d': 'Last 30 days' };
/** `idContains` has no index, so a search is polled less often. */
const SEARCH_POLL_MS = 30_000;

export function Conversations({ params }: { params: Params }) {
  const { status, agent, newerThan, idContains, forkedFrom, failureGroup } = params;
  const filter = { status, agent, newerThan, idContains, forkedFrom, failureGroup };
  const title = forkedFrom
    ? `Forks of ${forkedFrom}`
    : failureGroup
      ? `Failure group ${failureGroup}`
      : 'Conversations';
  const listUrl = getViewUrl('conversations', filter);
  const { items, error, loadMore } = usePagedList<Summary>(
    'conversations',
    filter,
    idContains ? SEARCH_POLL_MS : POLL_MS,
  );
  const { data: servedAgents = [] } = useApiQuery<string[]>('agents', {}, 10_000);
  const { isOperator } = useUser();
  const [isStarting, setIsStarting] = useState(false);
  const scrollRef = useScrollRestoration(listUrl);
  const agents = [...new Set([...servedAgents, ...(items ?? []).map((item) => item.agent), agent ?? []].flat())].sort();
  return (
    <>
      <header className="bar">
        <h1>
          <EscapedText text={title} />
        </h1>
        {isOperator && (
          <button className="primary" onClick={() => setIsStarting(true)}>
            <Plus aria-hidden /> New conversation
          </button>
        )}
      </header>
      <Filters filter={filter} agents={agents} />
      <div className="scroll" key={listUrl} ref={scrollRef}>
        {!items && <Loading error={error} />}
        {items?.length === 0 && <NoConversations isFiltered={Object.values(filter).some(Boolean)} />}
        {!!items?.length && <ConversationTable items={items} />}
        <LoadMoreButton onClick={loadMore} />
      </div>
      {isStarting && <NewConversationDialog agents={servedAgents} onClose={() => setIsStarting(false)} />}
    </>
  );
}

function Filters({ filter, agents }: { filter: Params; agents: string[] }) {
  const getUrl = (change: Params) => getViewUrl('conversations', { ...filter, ...change });
  const setFilter = (name: string, value: string) => navigateToRoute(getUrl({ [name]: value }));
  const searchById = async (id: string) => {
    const exists = id && (await getJson(`${getApiPath(id)}/status`).catch(() => false));
    navigateToRoute(exists ? getConversationUrl(id) : getUrl({ idContains: id }));
  };
  const agentOptions = agents.map((name) => [name]);
  const renderSelect = (name: string, label: string, allLabel: string, options: string[][]) => (
    <select aria-label={label} value={filter[name] ?? ''} onChange={(e) => setFilter(name, e.target.value)}>
      {[['', allLabel], ...options].map(([value, text = value]) => (
        <option key={value} value={value}>
          {text}
        </option>
      ))}
    </select>
  );
  return (
    <div className="filters">
      <Tabs
        tabs={[undefined, ...STATUSES].map((status) => ({
          label: formatLabel(status ?? 'all'),
          href: getUrl({ status }),
          isCurrent: status === filter.status,
        }))}
      />
      <form key={filter.idContains} action={(data) => searchById(String(data.get('id')).trim())}>
        <input
          name="id"
          type="search"
          aria-label="Find a conversation by its id, or by a part of it"
          placeholder="Open by id"
          defaultValue={filter.idContains}
        />
      </form>
      {renderSelect('agent', 'Agent', 'All agents', agentOptions)}
      {renderSelect('newerThan', 'Last change', 'Any time', Object.entries(AGE_LABELS))}
    </div>
  );
}

function ConversationTable({ items }: { items: Summary[] }) {
  const bodyRef = useRef<HTMLTableSectionElement>(null);
  const { rows, hoverProps } = useHoverRetainedList(items, ({ id }) => id);
  const moveFocus = (offset: number) => {
    const links = [...bodyRef.current!.querySelectorAll('a')];
    links[links.indexOf(document.activeElement as HTMLAnchorElement) + offset]?.focus();
  };
  useShortcuts({ j: () => moveFocus(1), k: () => moveFocus(-1) });
  return (
    <table className="rows">
      <thead>
        <tr>
          <th>Conversation</th>
          <th>Status</th>
          <th className="wide">Agent</th>
          <th className="wide number">Steps</th>
          <th className="wide number">Tokens</th>
          <th className="number">Cost</th>
          <th className="wide number">Changed</th>
        </tr>
      </thead>
      <tbody ref={bodyRef} {...hoverProps}>
        {rows.map(({ id, parent, forkedFrom, status, errorKind, agent, steps, usage, updatedAt }) => (
          <tr key={id}>
            <td>
              <div className="id">
                <ConversationLink id={id} />
                {forkedFrom && (
                  <span className="tag">
                    fork
                    <span className="wide">
                      {' '}
                      of <EscapedText text={forkedFrom.id} />
                    </span>
                  </span>
                )}
                {parent && <span className="tag wide">sub-agent</span>}
              </div>
            </td>
            <td>
              <Badge tone={status} /> {errorKind && <small className="wide">{formatLabel(errorKind)}</small>}
            </td>
            <td className="wide">{agent}</td>
            <td className="wide number">{formatInteger(steps)}</td>
            <td className="wide number">{formatCompact(getTotalTokens(usage))}</td>
            <td className="number">{formatUsd(usage.usd)}</td>
            <td className="wide number muted">
              <RelativeTime at={updatedAt} />
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

function NoConversations({ isFiltered }: { isFiltered: boolean }) {
  return isFiltered ? (
    <EmptyState icon={SearchX} title="No conversation matches">
      <a href={getViewUrl('conversations')}>Clear the filters</a>
    </EmptyState>
  ) : (
    <EmptyState icon={MessagesSquare} title="No conversations yet">
      <p>
        Start one here, or with <code>longturn run AGENT TEXT</code>.
      </p>
    </EmptyState>
  );
}

function NewConversationDialog({ agents, onClose }: { agents: string[]; onClose(): void }) {
  const { post } = useUser();
  const draft = useDraft(['new'], { agent: agents[0] ?? '', message: '', context: '' });
  // A repeated submission of the same fields after a lost response reaches the same conversation.
  const [keys] = useState(() => new Map<string, string>());
  const start = useApiMutation(async () => {
    const { agent, message, context } = draft.values;
    const fields = JSON.stringify(draft.values);
    const key = keys.get(fields) ?? createRandomId();
    keys.set(fields, key);
    const body = { agent, message, key, context: context.trim() ? parseJsonObject('The context', context) : undefined };
    await post(`${getApiPath(`${agent}-${key}`)}/messages`, body);
    draft.clear();
    navigateToRoute(getConversationUrl(`${agent}-${key}`));
  });
  return (
    <Dialog title="New conversation" onClose={onClose}>
      <Form action="Start" state={start} onSubmit={start.mutate} onCancel={onClose}>
        {agents.length === 0 && <p className="note">No worker is running, so there is no agent to choose.</p>}
        <label>
          Agent
          <select {...draft.bind('agent')} required>
            {agents.map((agent) => (
              <option key={agent}>{agent}</option>
            ))}
          </select>
        </label>
        <TextArea label="Message" {...draft.bind('message')} rows={4} required />
        <TextInput
          label="Context, as JSON (optional)"
          {...draft.bind('context')}
          className="mono"
          placeholder='{ "tenant": "acme" }'
          spellCheck={false}
        />
      </Form>
    </Dialog>
  );
}
