import { useChat } from '@ai-sdk/react';
import { DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses } from 'ai';
import { useEffect, useState } from 'react';
import { Message, type ChatMessage } from './message.js';

const transport = new DefaultChatTransport<ChatMessage>({ api: '/api/chat', body: { agent: 'support' } });
const getChatUrl = (id: string) => `/api/chat/${encodeURIComponent(id)}`;

export async function loadMessages(id: string): Promise<ChatMessage[]> {
  const response = await fetch(getChatUrl(id));
  if (response.status === 404) return [];
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export function Chat({ id, initialMessages }: { id: string; initialMessages: ChatMessage[] }) {
  const [input, setInput] = useState('');
  const { messages, status, error, sendMessage, regenerate, resumeStream, setMessages, addToolApprovalResponse } =
    useChat({
      id,
      messages: initialMessages,
      transport,
      sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
    });
  const isBusy = status === 'submitted' || status === 'streaming';
  const lastMessage = messages.at(-1);

  // Like `resume: true`, but it also shows a turn that ends between the requests for the history and for the stream.
  useEffect(() => {
    const isRunning = lastMessage?.role === 'user' || lastMessage?.metadata?.status === 'running';
    void resumeStream().then(async () => isRunning && setMessages(await loadMessages(id)));
  }, []);

  // `useChat`'s own `stop` only disconnects. This ends the turn, and the stream then ends by itself.
  const stopTurn = () =>
    fetch(`${getChatUrl(id)}/stop`, { method: 'POST', headers: { 'content-type': 'application/json' } });

  return (
    <>
      <header>
        <h1>Longturn chat</h1>
        <a href="/">New chat</a>
      </header>
      <main>
        <div>
          {messages.length === 0 && <p className="note">Say anything for a slow reply, or ask for a refund.</p>}
          {messages.map((message) => (
            <Message key={message.id} message={message} onApprovalResponse={addToolApprovalResponse} />
          ))}
          {error && error.message !== lastMessage?.metadata?.error?.message && <p role="alert">{error.message}</p>}
        </div>
      </main>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          if (isBusy || !input.trim()) return;
          void sendMessage({ text: input });
          setInput('');
        }}
      >
        <input aria-label="Message" autoFocus value={input} onChange={(event) => setInput(event.target.value)} />
        <button disabled={isBusy}>Send</button>
        <button type="button" disabled={!isBusy} onClick={stopTurn}>
          Stop
        </button>
        <button type="button" disabled={isBusy || !lastMessage} onClick={() => regenerate()}>
          Regenerate
        </button>
      </form>
    </>
  );
}
