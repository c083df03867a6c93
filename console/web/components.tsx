import { CircleAlert, type LucideIcon } from 'lucide-react';
import { Fragment, useEffect, useId, useState, type ReactNode } from 'react';
import type { Status } from '../../protocol/outcome.js';
import { EscapedText } from './content/value.js';
import { formatDate, formatRelativeTime, formatLabel } from './format.js';
import { getConversationUrl } from './route.js';

/** A CSS class that selects the colour of a status. */
export type BadgeVariant = Status;

export function Badge({ tone, children = formatLabel(tone) }: { tone: BadgeVariant; children?: ReactNode }) {
  return <span className={`badge ${tone}`}>{children}</span>;
}

export function RelativeTime({ at }: { at: number }) {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 10_000);
    return () => clearInterval(timer);
  }, []);
  return <time title={formatDate(at)}>{formatRelativeTime(at, now)}</time>;
}

export function EmptyState({ icon: Icon, title, children }: { icon: LucideIcon; title: string; children?: ReactNode }) {
  return (
    <div className="empty">
      <Icon aria-hidden />
      <h2>{title}</h2>
      {children}
    </div>
  );
}

/** With `isFloating`, the message is an overlay, so that it moves no control. */
export function ErrorMessage({ error, isFloating }: { error?: Error | null; isFloating?: boolean }) {
  if (!error) return null;
  return (
    <p className={isFloating ? 'problem floating' : 'problem'} role="alert">
      <CircleAlert aria-hidden /> {error.message}
    </p>
  );
}

/** Shows a loading indicator, or `error` if the load failed. */
export function Loading({ error }: { error?: Error | null }) {
  if (!error) return <div className="loading" role="status" aria-label="Loading" />;
  return (
    <EmptyState icon={CircleAlert} title="This could not be loaded">
      <p role="alert">{error.message}</p>
    </EmptyState>
  );
}

export function FieldList({ fields }: { fields: [label: ReactNode, value: ReactNode][] }) {
  return (
    <dl className="facts">
      {fields.map(([label, value], index) => (
        <Fragment key={index}>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </Fragment>
      ))}
    </dl>
  );
}

export function Totals({ totals }: { totals: Record<string, string> }) {
  return (
    <dl className="totals">
      {Object.entries(totals).map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function Note({ icon: Icon, tone = '', children }: { icon: LucideIcon; tone?: string; children: ReactNode }) {
  return (
    <p className={`notice ${tone}`}>
      <Icon aria-hidden /> <span>{children}</span>
    </p>
  );
}

export function Tabs({ tabs }: { tabs: { label: string; href: string; isCurrent: boolean }[] }) {
  return (
    <div className="tabs">
      {tabs.map(({ label, href, isCurrent }) => (
        <a key={label} href={href} aria-current={isCurrent}>
          {label}
        </a>
      ))}
    </div>
  );
}

export function ConversationLink({ id }: { id: string }) {
  return (
    <a href={getConversationUrl(id)} title={id}>
      <EscapedText text={id} />
    </a>
  );
}

export function LoadMoreButton({ onClick }: { onClick?(): void }) {
  if (!onClick) return null;
  return (
    <button className="more" onClick={onClick}>
      Show more
    </button>
  );
}

export function Dialog({ title, onClose, children }: { title: string; onClose(): void; children: ReactNode }) {
  const headingId = useId();
  return (
    <dialog ref={openModal} onClose={onClose} aria-labelledby={headingId}>
      <h2 id={headingId}>{title}</h2>
      {children}
    </dialog>
  );
}

function openModal(dialog: HTMLDialogElement) {
  dialog.showModal();
  // `close()` restores focus to the previous element. Removing the dialog from the DOM does not.
  return () => dialog.close();
}
