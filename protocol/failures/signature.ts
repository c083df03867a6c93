// Decides which errors have the same cause. A change here gives new errors other group ids than stored ones.
import type { ErrorKind } from '../outcome.js';
import type { ErrorDetail, ErrorRecord } from './error-detail.js';

export interface FailureCause {
  kind: ErrorKind;
  tool?: string;
  error: ErrorDetail;
}

const PLACEHOLDER = '<*>';
const MAX_INPUT_CHARS = 2000;
const MAX_TEMPLATE_CHARS = 1000;
const MAX_TITLE_PART_CHARS = 160;
const MIN_RANDOM_ID_CHARS = 8;
/** In camelCase names the words are longer on average than this. In random letters they are shorter. */
const MAX_RANDOM_WORD_CHARS = 2.6;

const MONTH = '(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\\.?';
const WEEKDAY = '(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6}';
const UNIT = '(?:ms|s|m|h|d|(?:millisecond|second|sec|minute|min|hour|day|week|byte)s?|[kKMGT]?i?B|[AP]M|[ap]m)';
const TIME_ZONE = '(?:GMT|UTC|[A-Z]{1,3}[SD]T|CET|\\([A-Z][A-Za-z ]{1,40} Time\\))';

/** Values that contain separators or need no digit, which `isVariableToken` cannot recognize. */
const VARIABLE_PHRASES = [
  /[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+/g, // an email address
  /(?<=\w\?)[\w%.-]+=[^\s"']*/g, // a URL's query
  /(?<=^|[\s"'`(])[\w.~@-]*(?:\/[\w.~@-]+)+\.[a-z]\w{0,4}\b/g, // a file path
  /(?<=(?:\bid|_id|Id|ID)["']?(?:=|: ?["']| ["']))[\w-]+/g, // the value of an id field
];
const TOKEN = /[\p{L}\p{N}_-]+/gu;
/** A placeholder with the words of a date or a quantity around it. */
const QUANTITY = new RegExp(
  `(?:\\b${WEEKDAY},? )?(?:\\b${MONTH} )?(?:::|[+$€£])?<\\*>(?: (?:${MONTH}|${UNIT}|${TIME_ZONE})(?!\\w))*`,
  'g',
);
/** Adjacent placeholders, as in an address, a time or a list of any length. */
const PLACEHOLDER_RUN = /<\*>(?:[ ,.:;/+"']{0,4}<\*>)+/g;

function isVariableToken(token: string): boolean {
  if (/\p{N}/u.test(token) || /(^|[_-])[a-f]{6,}$/i.test(token)) return true;
  // Few words have this many consonants in a row.
  if (token.length >= MIN_RANDOM_ID_CHARS && /[b-df-hj-np-tv-xz]{5}/.test(token)) return true;
  // An id with a prefix, such as `cus_NffrFe` or `ord_ABCDEF`.
  if (/^[a-z]{2,8}_[a-z]*[A-Z][a-zA-Z]{3,}$/.test(token)) return true;
  const letters = token.replace(/[_-]/g, '');
  if (letters.length < MIN_RANDOM_ID_CHARS || !/[a-z]/.test(letters)) return false;
  return letters.length / letters.match(/[A-Z]?[^A-Z]+|[A-Z]/g)!.length < MAX_RANDOM_WORD_CHARS;
}

/** Returns `message` on one line, with a placeholder for each id, number and time. */
function toMessageTemplate(message: string): string {
  const line = message.slice(0, MAX_INPUT_CHARS).replace(/\s+/g, ' ').trim();
  return VARIABLE_PHRASES.reduce((text, pattern) => text.replace(pattern, PLACEHOLDER), line)
    .replace(TOKEN, (token) => (isVariableToken(token) ? PLACEHOLDER : token))
    .replace(QUANTITY, PLACEHOLDER)
    .replace(PLACEHOLDER_RUN, PLACEHOLDER)
    .slice(0, MAX_TEMPLATE_CHARS);
}

/** Omits the type `Error`, so that it matches a failure that was stored without its type. */
function toErrorTemplate({ type, code, message }: ErrorRecord): string {
  const template = toMessageTemplate(message);
  const prefix = type && type !== 'Error' && type !== template ? `${type}: ` : '';
  // A code with a few digits, such as `P2002`, names a cause. One with more is an id.
  const codeTemplate = code && (/^[A-Z][A-Z_]*\d{0,4}[A-Z_]*$/.test(code) ? code : toMessageTemplate(code));
  const hasCode = codeTemplate && codeTemplate !== PLACEHOLDER && !template.includes(codeTemplate);
  return `${prefix}${template}${hasCode ? ` [${codeTemplate}]` : ''}`;
}

/** A set, because an `AggregateError` has one error for each address that was tried. */
function getErrorTemplates(error: ErrorDetail): string[] {
  return [...new Set([error, ...(error.causes ?? [])].map(toErrorTemplate))];
}

/** Equal for two failures with the same cause. Stacks are left out, since they change with each build. */
export function getSignature({ kind, tool, error }: FailureCause): string {
  return JSON.stringify([kind, tool, getErrorTemplates(error)]);
}

/** One line that is the same for all failures with one signature. */
export function getFailureTitle({ kind, tool, error }: FailureCause): string {
  const parts = getErrorTemplates(error).map((text) =>
    text.length > MAX_TITLE_PART_CHARS ? `${text.slice(0, MAX_TITLE_PART_CHARS)}…` : text,
  );
  return `${(kind === 'tool' && tool) || kind}: ${parts.join(', caused by ')}`.toWellFormed();
}
