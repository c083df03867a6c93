import { createRoot } from 'react-dom/client';
import { Chat, loadMessages } from './chat.js';

// The chat's id is in the URL, so a reload opens the same chat.
const id = new URLSearchParams(location.search).get('chat') ?? crypto.randomUUID();
history.replaceState(null, '', `?${new URLSearchParams({ chat: id })}`);

createRoot(document.getElementById('root')!).render(<Chat id={id} initialMessages={await loadMessages(id)} />);
