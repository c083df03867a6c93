import '@fontsource-variable/inter/wght.css';
import { QueryClientProvider } from '@tanstack/react-query';
import { createRoot } from 'react-dom/client';
import { queryClient } from './api.js';
import { App } from './app.js';
import { installInputGuards } from './hooks/input-guards.js';
import './styles/base.css';
import './styles/shell.css';
import './styles/lists.css';
import './styles/decision.css';
import './styles/content.css';
import './styles/conversation.css';
import './styles/files.css';
import './styles/usage.css';
import './styles/failures.css';

installInputGuards();
createRoot(document.getElementById('root')!).render(
  <QueryClientProvider client={queryClient}>
    <App />
  </QueryClientProvider>,
);
