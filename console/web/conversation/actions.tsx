import { CircleStop, Ellipsis, ExternalLink, RotateCw } from 'lucide-react';
import { use, useState, type ReactNode } from 'react';
import type { ConversationStatus } from '../../../client/index.js';
import type { TurnError } from '../../../protocol/outcome.js';
import { getApiPath, useApiMutation } from '../api.js';
import { Dialog, ErrorMessage } from '../components.js';
import { RERUN_TOOL_LABEL } from '../failures/retry-dialog.js';
import { ActionButton, Checkbox, Form, TextInput } from '../forms.js';
import { SessionContext, useUser } from '../session.js';

const MINUTE_MS = 60_000;

export const isBusy = ({ status }: ConversationStatus) => status === 'running' || status === 'waiting';

/** Every button is rendered in every status, so that none takes the position of another. */
export function Actions({ snapshot, children }: { snapshot: ConversationStatus; children: ReactNode }) {
  const { id, error } = snapshot;
  const { post, isOperator } = useUser();
  // The dialog keeps the error that it was opened for, even if someone else retries meanwhile.
  const [dialogError, setDialogError] = useState<TurnError | null>(null);
  const mutation = useApiMutation((verb: string) => post(`${getApiPath(id)}/${verb}`));
  const isRetryDisabled = !error || mutation.isPending;
  const workflowUrl = use(SessionContext).workflowsUrl?.concat(encodeURIComponent(id.replace(/^exact:/, '')));
  return (
    <>
      <div className="actions">
        {isOperator && (
          <>
            <ActionButton
              isDisabled={!isBusy(snapshot) || mutation.isPending}
              onClick={() => mutation.mutate('interrupt')}
            >
              <CircleStop aria-hidden /> Interrupt
            </ActionButton>
            <ActionButton
              className={error ? 'primary' : undefined}
              isDisabled={isRetryDisabled}
              onClick={() =>
                error?.limit || error?.kind === 'tool' ? setDialogError(error) : mutation.mutate('retry')
              }
            >
              <RotateCw aria-hidden /> Retry
            </ActionButton>
            <ActionButton
              className="icon"
              aria-label="Retry options"
              title="Retry options"
              isDisabled={isRetryDisabled}
              onClick={() => setDialogError(error)}
            >
              <Ellipsis />
            </ActionButton>
          </>
        )}
        {workflowUrl && (
          <a className="button" href={workflowUrl} target="_blank" rel="noreferrer" aria-label="Open in Temporal">
            <span className="wide">Temporal</span> <ExternalLink aria-hidden />
          </a>
        )}
        {children}
      </div>
      <ErrorMessage error={mutation.error} isFloating />
      {dialogError && <RetryDialog id={id} error={dialogError} onClose={() => setDialogError(null)} />}
    </>
  );
}

function parseLimit(text: string, { limit, max = 0 }: TurnError): number {
  if (limit === 'duration') {
    const durationMs = Math.ceil(Number(text) * MINUTE_MS);
    if (Number.isFinite(durationMs) && durationMs > max) return durationMs;
    throw new Error(`The new limit must be a number of minutes above ${Number((max / MINUTE_MS).toFixed(2))}.`);
  }
  const value = Number(text);
  const isValidNumber = limit === 'usd' ? Number.isFinite(value) : Number.isSafeInteger(value);
  if (isValidNumber && value > max) return value;
  throw new Error(`The new limit must be ${limit === 'usd' ? 'an amount' : 'a whole number'} above ${max}.`);
}

function RetryDialog({ id, error, onClose }: { id: string; error: TurnError; onClose(): void }) {
  const { limit } = error;
  const { post } = useUser();
  const [limitText, setLimitText] = useState('');
  const [upgrade, setUpgrade] = useState(false);
  const [rerunTool, setRerunTool] = useState(false);
  const retry = useApiMutation(async () => {
    // With an upgrade the field may be blank, since the deployed agent can have a higher limit.
    const limits = limit && (limitText || !upgrade) ? { [limit]: parseLimit(limitText, error) } : undefined;
    await post(`${getApiPath(id)}/retry`, { limits, upgrade, rerunTool });
    onClose();
  });
  return (
    <Dialog title={limit ? 'Retry with a higher limit' : 'Retry'} onClose={onClose}>
      <Form action="Retry" state={retry} onSubmit={retry.mutate} onCancel={onClose}>
        <p className="muted">{error.message}</p>
        {limit && (
          <TextInput
            label={`New limit of ${limit} for this turn${limit === 'duration' ? ', in minutes' : ''}`}
            inputMode="decimal"
            value={limitText}
            onChange={({ target }) => setLimitText(target.value)}
          />
        )}
        {error.kind === 'tool' && (
          <>
            <p>
              Unless the tool is idempotent or you choose otherwise, the call is not run again and the model gets its
              error.
            </p>
            <Checkbox
              label={RERUN_TOOL_LABEL}
              checked={rerunTool}
              onChange={({ target }) => setRerunTool(target.checked)}
            />
          </>
        )}
        <Checkbox
          label="Upgrade to the deployed agent first"
          checked={upgrade}
          onChange={({ target }) => setUpgrade(target.checked)}
        />
      </Form>
    </Dialog>
  );
}
