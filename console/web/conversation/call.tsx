import { Bot, Cloud, SquareTerminal, Wrench } from 'lucide-react';
import { use } from 'react';
import { createEmptyUsage } from '../../../protocol/usage.js';
import { TOOL_WORKFLOW_ID_PREFIX } from '../../../protocol/workflow-contract.js';
import { Content, Collapsible, isImage } from '../content/blocks.js';
import { InputPreview, JsonValue, EscapedText } from '../content/value.js';
import { formatDate, formatDuration, formatLabel, formatUsd } from '../format.js';
import { Badge, type BadgeVariant } from '../components.js';
import { describeOutcome, getReasonDisplay } from '../decision/describe.js';
import { getConversationUrl } from '../route.js';
import { isEdited, type CallRecord, type TypedEvent } from './items.js';
import { addCharges, StepsContext } from './steps.js';

const MAX_FORMATTED_JSON_CHARS = 2000;

const KIND_DISPLAYS = {
  'user-defined': { icon: Wrench, label: 'tool' },
  'anthropic-schema': { icon: SquareTerminal, label: 'built-in' },
  server: { icon: Cloud, label: 'server' },
  agent: { icon: Bot, label: 'sub-agent' },
};

function getCallBadge(
  { callEvent, waitEvent, result, lateResult, inBackground }: CallRecord,
  hasEnded: boolean,
): [BadgeVariant, string] {
  if (lateResult) return lateResult.isError ? ['failed', 'Failed late'] : ['waiting', 'Took effect'];
  if (result?.outcome === 'ran') return result.isError ? ['failed', 'Error'] : ['completed', 'Done'];
  if (result?.outcome === 'responded') return [result.isError ? 'failed' : 'completed', 'Answered'];
  if (result) return ['stopped', formatLabel(result.outcome)];
  if (callEvent?.state === 'deferred') return ['waiting', 'Deferred'];
  const reason = waitEvent?.type === 'approval' ? 'approval' : waitEvent?.reason;
  if (reason === 'sleep') return ['waiting', 'Sleeping'];
  const display = reason && getReasonDisplay({ reason });
  if (display) return ['waiting', display.label];
  return hasEnded ? ['stopped', 'Open'] : ['running', inBackground ? 'In background' : 'Running'];
}

export const getSubAgentId = (job?: string) => (job?.startsWith(TOOL_WORKFLOW_ID_PREFIX) ? undefined : job);

const getResultContent = (result?: TypedEvent<'result'>) => result && 'content' in result.block && result.block.content;

export function ToolCall({ record, hasEnded }: { record: CallRecord; hasEnded: boolean }) {
  const { tool, callEvent, waitEvent, result, lateResult, startedAt, job } = record;
  const subAgent = getSubAgentId(job);
  const { icon: Icon, label } = KIND_DISPLAYS[subAgent ? 'agent' : (callEvent?.kind ?? 'user-defined')];
  const [tone, state] = getCallBadge(record, hasEnded);
  const hasEdit = isEdited(record);
  const input = hasEdit ? record.input : (callEvent?.input ?? record.input ?? waitEvent?.input);
  const content = getResultContent(result);
  // A server tool call that completed within one reply has no separate duration.
  const durationText =
    result && startedAt && result.at > startedAt && callEvent?.state !== 'ran' && formatDuration(result.at - startedAt);
  const summary = (
    <>
      <Icon aria-hidden />
      <code>
        <EscapedText text={tool} />
      </code>
      {callEvent && <span className="tag">{label}</span>}
      <span className="gist">
        <InputPreview input={input} />
      </span>
      {subAgent && <SubAgentCost call={record.id} />}
      {durationText && <small>{durationText}</small>}
      <Badge tone={tone}>{state}</Badge>
    </>
  );
  return (
    <div className="call" role="group" aria-label={`Call of ${tool}`}>
      <Collapsible className="details" summary={summary} open={Array.isArray(content) && content.some(isImage)}>
        {input !== undefined && JSON.stringify(input) !== '{}' && (
          <CallSection title={hasEdit ? 'Input, as edited' : 'Input'} value={input} />
        )}
        {hasEdit && callEvent && <CallSection title="Input, as the model gave it" value={callEvent.input} />}
        {result && <CallSection title="Result" content={content || 'Nothing.'} />}
        {lateResult && <CallSection title="Result that came too late" content={getResultContent(lateResult)} />}
      </Collapsible>
      <CallFooter record={record} subAgent={subAgent} />
    </div>
  );
}

function CallSection({ title, value, content }: { title: string; value?: unknown; content?: unknown }) {
  const json = parseJsonResult(content);
  return (
    <section>
      <h3>{title}</h3>
      {content && !json ? <Content content={content} /> : <JsonValue value={json ?? value} />}
    </section>
  );
}

/** Parses a short JSON result. Returns undefined if a round trip changes it, for example by rounding an integer. */
function parseJsonResult(content: unknown): unknown {
  const text: unknown = Array.isArray(content) && content.length === 1 ? content[0].text : content;
  if (typeof text !== 'string' || text.length > MAX_FORMATTED_JSON_CHARS || !/^[[{]/.test(text)) return undefined;
  try {
    const value: unknown = JSON.parse(text);
    return JSON.stringify(value) === text ? value : undefined;
  } catch {
    return undefined;
  }
}

function CallFooter({ record, subAgent }: { record: CallRecord; subAgent?: string }) {
  const { callEvent, waitEvent, progress, result } = record;
  const wakeTime = waitEvent?.type === 'waiting' && waitEvent.reason === 'sleep' && !result && waitEvent.deadline;
  const notes = [
    wakeTime && `Sleeping until ${formatDate(wakeTime)}. A new message wakes it.`,
    progress?.value !== undefined &&
      `${result ? 'Last progress' : 'Progress'}: ${typeof progress.value === 'string' ? progress.value : JSON.stringify(progress.value)}`,
    ...describeOutcome(record),
    callEvent?.state === 'deferred' && !result && 'The API runs it once this step has been answered.',
    callEvent?.state === 'deferred' && result?.outcome === 'ran' && `Deferred. Its result came in step ${result.step}.`,
  ].filter(Boolean);
  if (notes.length === 0 && !subAgent) return null;
  return (
    <p className="footnote">
      <EscapedText text={notes.join(' ')} />{' '}
      {subAgent && <a href={getConversationUrl(subAgent)}>Open the sub-agent's conversation</a>}
    </p>
  );
}

function SubAgentCost({ call }: { call: string }) {
  const charges = use(StepsContext).flatMap(({ charges = [] }) => charges.filter((charge) => charge.call === call));
  return charges.length > 0 && <small>{formatUsd(addCharges(createEmptyUsage(), charges).usd)}</small>;
}
