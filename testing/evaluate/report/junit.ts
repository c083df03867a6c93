import { html } from 'hono/html';
import { checkOptions } from '../../../protocol/options.js';
import { listFailureConditions, type FailureCondition } from '../conditions.js';
import type { CaseResult, EvaluationReport } from '../types.js';
import { describeCase, describeScore } from './text.js';

/** XML 1.0 has no escape for these. */
const NON_XML_CHARACTERS = /[^\t\n\r\x20-\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/gu;

/** A JUnit XML document with a test for each case, and a failing one named `score` if the score has regressed. */
export function formatJUnitReport(
  report: EvaluationReport,
  options: { failOn?: readonly FailureCondition[] } = {},
): string {
  checkOptions('formatJUnitReport()', options, { failOn: true });
  const conditions: string[] = listFailureConditions(report, options.failOn);
  const tests = report.cases.map((result) => formatTestCase(result, conditions.includes(result.status)));
  const isRegression = conditions.includes('regressed');
  if (isRegression) {
    // prettier-ignore
    tests.push(html`<testcase classname="longturn.eval" name="score"><failure type="regressed" message="${describeScore(report.score!)}"/></testcase>`);
  }
  const failingCases = report.cases.filter(({ status }) => conditions.includes(status));
  const errorCount = failingCases.filter(({ status }) => status === 'failed').length;
  const failureCount = failingCases.length - errorCount + Number(isRegression);
  const attributes = `name="longturn eval" tests="${tests.length}" failures="${failureCount}" errors="${errorCount}"`;
  return [
    '<?xml version="1.0" encoding="UTF-8"?>',
    `<testsuites ${attributes}>`,
    `<testsuite ${attributes}>`,
    ...tests.map((test) => String(test).replace(NON_XML_CHARACTERS, '\ufffd')),
    '</testsuite>\n</testsuites>\n',
  ].join('\n');
}

// prettier-ignore
function formatTestCase(result: CaseResult, isFailing: boolean) {
  const { id, status, score, cost, steps, firstDifference } = result;
  const details = JSON.stringify({ status, score, cost, steps, firstDifference }, null, 2);
  const tag = status === 'failed' ? 'error' : 'failure';
  const body = isFailing
    ? html`<${tag} type="${status}" message="${describeCase(result)}">${details}</${tag}>`
    : html`<system-out>${details}</system-out>`;
  return html`<testcase classname="longturn.eval" name="${id}">${body}</testcase>`;
}
