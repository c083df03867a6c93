import { ArrowUp, Clock } from 'lucide-react';
import { useRef, useState } from 'react';
import type { ConversationStatus } from '../../../client/index.js';
import { getApiPath, useApiMutation } from '../api.js';
import { ErrorMessage } from '../components.js';
import { TextInput } from '../forms.js';
import { createRandomId, useDraft } from '../hooks/draft.js';
import { useShortcuts } from '../hooks/input-guards.js';
import { navigateToRoute, getConversationUrl } from '../route.js';
import { useUser } from '../session.js';
import { isBusy } from './actions.js';

export function MessageInput({ snapshot }: { snapshot: ConversationStatus }) {
  const { post } = useUser();
  // `key` is an idempotency key: resending the same text after a lost response does not duplicate the message.
  const draft = useDraft(['message', snapshot.id], { message: '', key: '' });
  const { message } = draft.values;
  const textareaRef = useRef<HTMLTextAreaElement>(null);
  // The value of the time field, in local time. Undefined while the field is hidden.
  const [localTime, setLocalTime] = useState<string>();
  const isScheduling = localTime !== undefined;
  const send = useApiMutation(async () => {
    const deliverAt = localTime && new Date(localTime).getTime();
    await post(`${getApiPath(snapshot.id)}/messages`, { ...draft.values, deliverAt });
    draft.clear();
    setLocalTime(undefined);
  });
  const canSend = message.trim() !== '' && localTime !== '' && !send.isPending;
  const submitMessage = () => {
    if (!canSend) return;
    send.mutate();
    // Go to the latest step, because the page may be showing an earlier one.
    navigateToRoute(getConversationUrl(snapshot.id));
  };
  useShortcuts({ m: () => textareaRef.current?.focus() });
  return (
    <div className="composer column">
      <ErrorMessage error={send.error} />
      {isScheduling && (
        <TextInput
          label="Deliver at"
          type="datetime-local"
          value={localTime}
          onChange={({ target }) => setLocalTime(target.value)}
        />
      )}
      <div className="box">
        <textarea
          ref={textareaRef}
          aria-label="Write a message"
          placeholder={isBusy(snapshot) ? 'Write a message. It joins the turn at its next step.' : 'Write a message'}
          rows={1}
          value={message}
          onChange={({ target }) => draft.update({ message: target.value, key: createRandomId() })}
          onKeyDown={(event) => {
            if (event.key === 'Escape') event.currentTarget.blur();
            if (event.key !== 'Enter' || event.shiftKey || event.nativeEvent.isComposing) return;
            event.preventDefault();
            submitMessage();
          }}
        />
        <button
          className="plain icon"
          aria-label="Deliver later"
          title="Deliver later"
          aria-pressed={isScheduling}
          onClick={() => setLocalTime(isScheduling ? undefined : '')}
        >
          <Clock />
        </button>
        <button className="primary icon" aria-label="Send" disabled={!canSend} onClick={submitMessage}>
          <ArrowUp />
        </button>
      </div>
    </div>
  );
}
