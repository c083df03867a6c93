import { keepPreviousData, useQuery } from '@tanstack/react-query';
import { File, Folder, FolderOpen, Link } from 'lucide-react';
import { useMemo, useState, type ReactNode } from 'react';
import type { ConversationStatus } from '../../../client/index.js';
import { getApiPath, getJson } from '../api.js';
import { Badge, EmptyState, Loading, LoadMoreButton, type BadgeVariant } from '../components.js';
import { Collapsible } from '../content/blocks.js';
import { EscapedText } from '../content/value.js';
import { formatBytes, formatInteger, formatLabel } from '../format.js';
import { getConversationUrl } from '../route.js';
import type { ChangeItem, FileItem } from './api.js';
import { FileView } from './diff.js';

const FILES_POLL_MS = 10_000;
const PAGE_SIZE = 100;
/** The diffs of a step with at most this many changes are open at first. */
const MAX_OPEN_DIFFS = 5;

const TYPE_ICONS = { file: File, directory: Folder, symlink: Link };
const CHANGE_VARIANTS: Record<ChangeItem['change'], BadgeVariant> = {
  added: 'completed',
  modified: 'waiting',
  deleted: 'failed',
};

/** The list can be large, so it is loaded again only when the status changes, or every 10 s while entries are added. */
function useFileList<Item>({ id, status, updatedAt }: ConversationStatus, route: string) {
  const path = `${getApiPath(id)}/${route}`;
  return useQuery({
    queryKey: [path, status, status === 'running' || updatedAt],
    queryFn: () => getJson<Item[]>(path),
    refetchInterval: status === 'running' && FILES_POLL_MS,
    placeholderData: keepPreviousData,
    gcTime: 0,
  });
}

function groupItems<Item, Key>(items: Item[] = [], getKey: (item: Item) => Key): Map<Key, Item[]> {
  const groups = new Map<Key, Item[]>();
  for (const item of items) {
    if (!groups.has(getKey(item))) groups.set(getKey(item), []);
    groups.get(getKey(item))!.push(item);
  }
  return groups;
}

/** The conversation's latest files, and the changes of each step, newest first. */
export function FilesTab({ snapshot }: { snapshot: ConversationStatus }) {
  const { id } = snapshot;
  const { data: files, error: filesError } = useFileList<FileItem>(snapshot, 'files');
  const { data: changes, error: changesError } = useFileList<ChangeItem>(snapshot, 'files/changes');
  const filesByParent = useMemo(
    () => groupItems(files, ({ path }) => path.slice(0, path.lastIndexOf('/') + 1)),
    [files],
  );
  const changesByStep = useMemo(() => [...groupItems(changes, ({ step }) => step)].reverse(), [changes]);
  if (!files || !changes) return <Loading error={filesError ?? changesError} />;
  if (files.length + changes.length === 0) return <EmptyState icon={FolderOpen} title="No files" />;
  return (
    <div className="scroll">
      <div className="column files">
        <section aria-label="Latest files">
          <h3>Latest files</h3>
          <div className="file-list">
            {files.length === 0 && <p className="file-facts muted">None</p>}
            <Directory id={id} prefix="" filesByParent={filesByParent} revision={changes.length} />
          </div>
        </section>
        <PagedList
          items={changesByStep}
          pageSize={10}
          renderItem={([step, items], index) => <StepChanges key={step} id={id} items={items} isLatest={index === 0} />}
        />
      </div>
    </div>
  );
}

function PagedList<Item>(props: {
  items: Item[];
  pageSize?: number;
  renderItem(item: Item, index: number): ReactNode;
}) {
  const { items, pageSize = PAGE_SIZE, renderItem } = props;
  const [itemCount, setItemCount] = useState(pageSize);
  return (
    <>
      {items.slice(0, itemCount).map(renderItem)}
      {items.length > itemCount && <LoadMoreButton onClick={() => setItemCount(itemCount + pageSize)} />}
    </>
  );
}

function FileSummary({ item: { type, size }, name }: { item: FileItem | ChangeItem; name: string }) {
  const Icon = TYPE_ICONS[type];
  return (
    <>
      <Icon aria-hidden />
      <code>
        <EscapedText text={name} />
      </code>
      {type === 'file' && <small>{formatBytes(size)}</small>}
    </>
  );
}

function Directory(props: { id: string; prefix: string; filesByParent: Map<string, FileItem[]>; revision: number }) {
  const { id, prefix, filesByParent, revision } = props;
  const items = filesByParent.get(prefix) ?? [];
  const renderItem = (item: FileItem) => (
    <Collapsible
      key={item.path}
      className={`file-entry ${item.type}`}
      summary={<FileSummary item={item} name={item.path.slice(prefix.length)} />}
    >
      {item.type === 'directory' ? (
        <Directory {...props} prefix={`${item.path}/`} />
      ) : (
        <FileView location={{ id, encodedPath: item.encodedPath }} revision={[revision, item.size]} />
      )}
    </Collapsible>
  );
  const sortedItems = [...items].sort((a, b) => Number(b.type === 'directory') - Number(a.type === 'directory'));
  return <PagedList items={sortedItems} renderItem={renderItem} />;
}

function StepChanges({ id, items, isLatest }: { id: string; items: ChangeItem[]; isLatest: boolean }) {
  const { step } = items[0]!;
  const title = step === 0 ? 'Before the first step' : `Step ${step}`;
  const renderItem = (item: ChangeItem) => (
    <Collapsible
      key={item.path}
      className="file-entry"
      open={isLatest && items.length <= MAX_OPEN_DIFFS && item.type !== 'directory'}
      summary={
        <>
          <FileSummary item={item} name={item.path} />
          <Badge tone={CHANGE_VARIANTS[item.change]}>{formatLabel(item.change)}</Badge>
        </>
      }
    >
      <FileView location={{ id, encodedPath: item.encodedPath, step }} isDiff revision={item.size} />
    </Collapsible>
  );
  return (
    <section aria-label={title}>
      <h3>
        <a href={getConversationUrl(id, step || undefined)}>{title}</a> · {formatInteger(items.length)} changed
      </h3>
      <div className="file-list">
        <PagedList items={items} renderItem={renderItem} />
      </div>
    </section>
  );
}
