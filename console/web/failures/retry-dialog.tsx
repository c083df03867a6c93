import { useQuery } from '@tanstack/react-query';
import { CircleAlert, RotateCw } from 'lucide-react';
import { useState } from 'react';
import type { BulkRetryResult, FailureGroup } from '../../../client/index.js';
import { useApiMutation } from '../api.js';
import { Dialog, ErrorMessage, Note } from '../components.js';
import { EscapedText } from '../content/value.js';
import { formatCount } from '../format.js';
import { Checkbox, Form, TextInput } from '../forms.js';
import { useUser } from '../session.js';

export const RERUN_TOOL_LABEL = 'Run a call that threw again. I state that it had no effect.';

interface BulkRetryProps {
  group: FailureGroup;
  newerThan?: string;
  onClose(): void;
}

/** Shows what a retry of the group would do, and then what it did. */
export function BulkRetryDialog({ group, newerThan, onClose }: BulkRetryProps) {
  const { post } = useUser();
  const [flags, setFlags] = useState({ rerunTool: false, upgrade: false });
  const [numbers, setNumbers] = useState({ tryFirst: '3', perSecond: '' });
  const options = { failureGroup: group.id, newerThan, ...flags };
  const retry = useApiMutation(() => {
    const fields = Object.entries(numbers).flatMap(([name, text]) => (text ? [[name, Number(text)]] : []));
    return post<BulkRetryResult>('retry', { ...options, ...Object.fromEntries(fields) });
  });
  const plan = useQuery({
    queryKey: ['retry', options],
    queryFn: () => post<BulkRetryResult>('retry', { ...options, dryRun: true }),
    gcTime: 0,
  });
  const renderFlag = (name: keyof typeof flags, label: string) => (
    <Checkbox
      label={label}
      checked={flags[name]}
      onChange={({ target }) => setFlags({ ...flags, [name]: target.checked })}
    />
  );
  const renderNumber = (name: keyof typeof numbers, label: string, min: number) => (
    <TextInput
      label={label}
      type="number"
      min={min}
      step={min}
      value={numbers[name]}
      onChange={({ target }) => setNumbers({ ...numbers, [name]: target.value })}
    />
  );
  if (retry.data) {
    return (
      <Dialog key="result" title={retry.data.stopped ? 'The retry stopped' : 'The retry has started'} onClose={onClose}>
        <RetrySummary result={retry.data} isDone />
        <button onClick={onClose}>Close</button>
      </Dialog>
    );
  }
  return (
    <Dialog title="Retry the group" onClose={onClose}>
      <Form
        action={retry.isPending ? 'Retrying…' : 'Retry'}
        isDisabled={!plan.data?.ids.length}
        state={retry}
        onSubmit={retry.mutate}
        onCancel={onClose}
      >
        <p className="muted">
          <EscapedText text={group.title} />
        </p>
        {group.kind === 'tool' && renderFlag('rerunTool', RERUN_TOOL_LABEL)}
        {renderFlag('upgrade', 'Upgrade to the deployed agent first')}
        {renderNumber('tryFirst', 'Try this many first, and stop if one fails the same way', 1)}
        {renderNumber('perSecond', 'At most this many a second (optional)', 0.001)}
        {plan.data && <RetrySummary result={plan.data} />}
        <ErrorMessage error={plan.error} />
      </Form>
    </Dialog>
  );
}

function RetrySummary({ result, isDone }: { result: BulkRetryResult; isDone?: boolean }) {
  const { ids, rerunCalls, skippedCalls, excludedIds, stopped } = result;
  const reportedCount = skippedCalls.filter(({ reason }) => reason === 'already_reported').length;
  const skippedCount = skippedCalls.length - reportedCount;
  const warnings = [
    stopped &&
      `${stopped.failedIds.length} of the first ${ids.length} failed the same way. ${formatCount(stopped.remainingCount, 'conversation')} not retried.`,
    skippedCount > 0 &&
      `${formatCount(skippedCount, 'call')} that threw will not be run again. The tool is not idempotent, so the model gets the error instead.`,
    reportedCount > 0 &&
      `${formatCount(reportedCount, 'call')} that threw will not be run again. The model was already told of the error.`,
    excludedIds.length > 0 &&
      `${formatCount(excludedIds.length, 'conversation')} left out, since a call there threw for another cause too.`,
  ].filter((warning) => typeof warning === 'string');
  return (
    <div className="retry-summary" role="status">
      <Note icon={RotateCw}>
        {formatCount(ids.length, 'conversation')} {isDone ? 'retried' : 'will be retried'}
        {rerunCalls.length > 0 && `, with ${formatCount(rerunCalls.length, 'call')} run again`}.
      </Note>
      {warnings.map((warning) => (
        <Note key={warning} icon={CircleAlert} tone="waiting">
          {warning}
        </Note>
      ))}
    </div>
  );
}
