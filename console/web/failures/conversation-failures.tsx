import type { ConversationStatus, Failure } from '../../../client/index.js';
import { getApiPath, useApiQuery } from '../api.js';
import { Collapsible } from '../content/blocks.js';
import { EscapedText } from '../content/value.js';
import { getViewUrl } from '../route.js';
import { StackTrace } from './stack-trace.js';

const MAX_LISTED_FAILURES = 5;
const POLL_MS = 5000;

/** A conversation's latest failures, each with its stack. */
export function ConversationFailures({ id }: Pick<ConversationStatus, 'id'>) {
  const { data: failures } = useApiQuery<Failure[]>(`${getApiPath(id)}/failures`, {}, POLL_MS);
  if (!failures?.length) return null;
  return (
    <section>
      <h3>
        {failures.length > MAX_LISTED_FAILURES
          ? `The last ${MAX_LISTED_FAILURES} of ${failures.length} failures`
          : 'Failures'}
      </h3>
      {failures.slice(-MAX_LISTED_FAILURES).map(({ group, step, at, call, tool, kind, status, error }) => (
        <Collapsible
          key={`${at}-${call}`}
          className="aside"
          summary={<EscapedText text={`Step ${step}: ${tool ?? kind}, ${status}`} />}
        >
          <StackTrace error={error} />
          <a href={getViewUrl('failures', { group })}>Open its group</a>
        </Collapsible>
      ))}
    </section>
  );
}
