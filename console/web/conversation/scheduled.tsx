import type { ScheduledMessage } from '../../../client/index.js';
import { getApiPath, useApiMutation } from '../api.js';
import { ErrorMessage } from '../components.js';
import { Content } from '../content/blocks.js';
import { formatDate } from '../format.js';
import { useUser } from '../session.js';

export function ScheduledMessageRow({ conversation, message }: { conversation: string; message: ScheduledMessage }) {
  const { post, isOperator } = useUser();
  const cancel = useApiMutation(() =>
    post(`${getApiPath(conversation)}/scheduled/${encodeURIComponent(message.id)}/cancel`),
  );
  return (
    <article className="message queued" aria-label="Scheduled message">
      <Content content={message.content} />
      <small>Scheduled for {formatDate(message.deliverAt)}</small>{' '}
      {isOperator && (
        <button className="plain" disabled={cancel.isPending} onClick={() => cancel.mutate()}>
          Cancel
        </button>
      )}
      <ErrorMessage error={cancel.error} />
    </article>
  );
}
