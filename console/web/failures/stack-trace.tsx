import { formatErrorDetail, type ErrorDetail } from '../../../protocol/failures/error-detail.js';
import { EscapedText } from '../content/value.js';

export function StackTrace({ error }: { error: ErrorDetail }) {
  return (
    <pre className="stack" tabIndex={0}>
      <EscapedText text={formatErrorDetail(error)} />
    </pre>
  );
}
