import { diffWordsWithSpace } from 'diff';
import { html, raw } from 'hono/html';
import { stringify } from 'safe-stable-stringify';
import {
  CASE_STATUSES,
  type CaseResult,
  type EvaluationReport,
  type Run,
  type RunCall,
  type RunResult,
  type RunTurn,
} from '../types.js';
import { STYLE } from './style.js';
import {
  describeCase,
  describeCounts,
  describeRepeats,
  describeScore,
  formatInterval,
  formatScore,
  formatUsd,
} from './text.js';

/** Bounds the time of a diff. Answers that differ in more words are shown without marks. */
const MAX_DIFF_WORDS = 200;
const MAX_TEXT_CHARS = 20_000;
/** A report with more cases starts with all of them collapsed. */
const MAX_OPEN_CASES = 20;

const truncateText = (text: string) =>
  text.length > MAX_TEXT_CHARS ? `${text.slice(0, MAX_TEXT_CHARS).toWellFormed()}…` : text;
const getCallKey = ({ tool, input }: RunCall) => stringify([tool, input]);

/** One HTML page with each recorded run beside its new one. It has no scripts and loads nothing. */
export function formatHtmlReport(report: EvaluationReport): string {
  const { cases, counts, score, reachedMaxUsd } = report;
  const getSeverity = ({ status }: CaseResult) => CASE_STATUSES.indexOf(status);
  const sortedCases = cases.toSorted((a, b) => getSeverity(b) - getSeverity(a));
  return String(
    html`<!doctype html>
      <html lang="en">
        <head>
          <meta charset="utf-8" />
          <meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'" />
          <meta name="viewport" content="width=device-width, initial-scale=1" />
          <title>Evaluation report</title>
          ${raw(`<style>${STYLE}</style>`)}
        </head>
        <body>
          <h1>Evaluation report</h1>
          <p class="muted">${describeCounts(report)}</p>
          ${score && html`<p class="note ${score.verdict}">${describeScore(score)}</p>`}
          ${reachedMaxUsd && html`<p class="note failed">The dollar limit stopped some runs, which count as failed.</p>`}
          <div class="counts">
            ${CASE_STATUSES.map(
              (status) =>
                html`<label class="${status}"
                  ><b>${counts[status]}</b><input type="checkbox" id="show-${status}" checked /> ${status}</label
                >`,
            )}
          </div>
          <div class="columns">
            <span>Status</span><span>Conversation</span><span>First difference</span><span>Score</span><span>Steps</span
            ><span>Cost</span>
          </div>
          ${sortedCases.map((result) => formatCase(result, cases.length <= MAX_OPEN_CASES && result.status !== 'unchanged'))}
        </body>
      </html>`,
  );
}

function formatCase(result: CaseResult, isOpen: boolean) {
  const { id, status, score, recordedScore, interval, steps, cost, recorded, runs } = result;
  const scores = score === null ? [] : [recordedScore ?? [], score].flat().map(formatScore);
  const repeats = describeRepeats(result);
  // Show one run of each status that the repeats had, starting with the case's own.
  const shownRuns = [...new Set([status, ...CASE_STATUSES])].flatMap(
    (name) => runs.find((run) => run.status === name) ?? [],
  );
  return html`<details class="case ${status}" ${isOpen && recorded && 'open'}>
    <summary>
      <span class="status">${status}</span><b>${id}</b>
      <span>${describeCase(result)} <span class="muted">${repeats && `Runs: ${repeats}.`}</span></span>
      <span>${scores.join(' → ')}</span><span>${steps}</span><span>${formatUsd(cost)}</span>
    </summary>
    <div class="body">
      ${interval && html`<p class="muted">Mean score of ${runs.length} runs: ${formatScore(score!)}${formatInterval(interval)}</p>`}
      ${recorded && shownRuns.map((run) => formatRun(recorded, run, runs.length > 1 ? `, run ${runs.indexOf(run) + 1} (${run.status})` : ''))}
    </div>
  </details>`;
}

function formatRun(recorded: Run, { run, scores }: RunResult, label: string) {
  return html`<div class="pair">
      <h2>Recorded</h2>
      <h2>New${label}</h2>
    </div>
    ${recorded.turns.map((turn, index) => formatTurn(turn, run?.turns[index]))}
    ${Object.entries(scores).map(
      ([name, { score, reason, labelledBy }]) =>
        html`<p>
          <b>${name}: ${formatScore(score)}</b>
          <span class="muted">${labelledBy && `(model-labelled by ${labelledBy})`}</span> ${reason}
        </p>`,
    )}`;
}

function formatTurn(recorded: RunTurn, actual: RunTurn | undefined) {
  const [recordedText, actualText] = [getAnswerText(recorded), actual ? getAnswerText(actual) : ''];
  const changes =
    recordedText && actualText
      ? diffWordsWithSpace(recordedText, actualText, { maxEditLength: MAX_DIFF_WORDS })
      : undefined;
  const recordedMarkup = changes?.map(
    ({ added, removed, value }) => !added && (removed ? html`<del>${value}</del>` : value),
  );
  const actualMarkup = changes?.map(
    ({ added, removed, value }) => !removed && (added ? html`<ins>${value}</ins>` : value),
  );
  return html`${recorded.messages.map(
      (text) =>
        html`<div class="message">
          <h2>User</h2>
          ${formatText(truncateText(text))}
        </div>`,
    )}
    <div class="pair">
      <div>${formatCalls(recorded, actual, 'removed')}${formatAnswer(recorded, recordedMarkup ?? recordedText)}</div>
      <div>
        ${actual ? [formatCalls(actual, recorded, 'added'), formatAnswer(actual, actualMarkup ?? actualText)] : html`<p class="muted">The run ended before this turn.</p>`}
      </div>
    </div>`;
}

/** Marks each call of `turn` that `other` has no equal of. */
function formatCalls(turn: RunTurn, other: RunTurn | undefined, mark: 'added' | 'removed') {
  const otherCounts = new Map<string, number>();
  for (const key of other?.calls.map(getCallKey) ?? []) otherCounts.set(key, (otherCounts.get(key) ?? 0) + 1);
  return turn.calls.map((call) => {
    const key = getCallKey(call);
    const otherCount = otherCounts.get(key) ?? 0;
    otherCounts.set(key, otherCount - 1);
    const isMarked = other !== undefined && otherCount <= 0 && !call.isServerCall;
    const tags = [isMarked && (mark === 'added' ? 'new' : 'not made'), call.isError && 'error', `step ${call.step}`];
    return html`<details class="call ${isMarked && mark}">
      <summary>
        <span class="tag">${tags.filter(Boolean).join(' · ')}</span
        ><b>${call.tool}</b> ${truncateText(JSON.stringify(call.input) ?? '')}
      </summary>
      ${formatText(call.result ?? 'No result.')}
    </details>`;
  });
}

function getAnswerText({ text, output }: RunTurn): string {
  return truncateText(output === undefined ? text : JSON.stringify(output, null, 2));
}

function formatAnswer({ status, error }: RunTurn, markup: unknown) {
  if (status === 'running') return html`<p class="muted">The turn went no further.</p>`;
  return html`<div class="answer">
    <h2>${error ? `The turn ${status}: ${error.message}` : 'Answer'}</h2>
    ${formatText(markup)}
  </div>`;
}

// prettier-ignore
const formatText = (markup: unknown) => html`<div class="text">${markup}</div>`;
