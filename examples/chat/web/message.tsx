import { getToolName, isToolUIPart, type ChatAddToolApproveResponseFunction, type UIMessage } from 'ai';

export type ChatMessage = UIMessage<{ status: string; error: { message: string } | null }>;

interface MessageProps {
  message: ChatMessage;
  onApprovalResponse: ChatAddToolApproveResponseFunction;
}

export function Message({ message: { role, parts, metadata }, onApprovalResponse }: MessageProps) {
  return (
    <article className={role} data-status={metadata?.status}>
      {parts.map((part, index) => {
        if (part.type === 'text' || part.type === 'reasoning')
          return (
            <p key={index} className={part.type}>
              {part.text}
            </p>
          );
        if (!isToolUIPart(part)) return null;
        return (
          <section key={index} className="call">
            <strong>{part.approval?.requestReason ?? getToolName(part)}</strong>
            <span className="note">{part.state}</span>
            <pre>{JSON.stringify(part.input)}</pre>
            {part.state === 'approval-requested' && (
              <div>
                <button onClick={() => onApprovalResponse({ id: part.approval.id, approved: true })}>Approve</button>
                <button onClick={() => onApprovalResponse({ id: part.approval.id, approved: false })}>Deny</button>
              </div>
            )}
          </section>
        );
      })}
      {metadata?.error && <p role="alert">{metadata.error.message}</p>}
    </article>
  );
}
