import { CASE_STATUSES } from '../types.js';

const STATUS_FILTERS = CASE_STATUSES.map((status) => `body:has(#show-${status}:not(:checked)) .case.${status}`).join(
  ',',
);

export const STYLE = `
:root { color-scheme: light dark; --page: light-dark(#fff, #131517); --panel: light-dark(#f6f7f8, #1a1d20);
  --line: light-dark(#dfe3e6, #30363c); --text: light-dark(#191d20, #e6e9eb); --muted: light-dark(#5f6870, #98a1a9);
  --green: light-dark(#17753a, #68d391); --red: light-dark(#c0262d, #ff8f8f); --mono: ui-monospace, Menlo, Consolas, monospace }
* { box-sizing: border-box; margin: 0; min-width: 0 }
body { max-width: 1200px; margin: auto; padding: 32px 16px; font: 14px/1.55 system-ui, sans-serif; color: var(--text);
  background: var(--page); overflow-wrap: anywhere }
h1 { font-size: 22px }
h2 { font-size: 12px; font-weight: 600; color: var(--muted) }
.unchanged, .improved { --color: var(--green) }
.changed { --color: light-dark(#1d5fd1, #7fb0ff) }
.diverged { --color: light-dark(#965400, #f0b85a) }
.failed, .regressed { --color: var(--red) }
.inconclusive { --color: var(--muted) }
.muted { color: var(--muted) }
.counts { display: grid; grid-template-columns: repeat(auto-fit, minmax(140px, 1fr)); gap: 12px; margin: 20px 0 }
.counts label { padding: 10px 14px; border: 1px solid var(--line); border-radius: 8px; cursor: pointer }
.counts b { display: block; font-size: 26px; color: var(--color) }
.counts input { accent-color: var(--color); vertical-align: -2px }
${STATUS_FILTERS} { display: none }
.note { margin: 12px 0; padding: 8px 12px; border-left: 3px solid var(--color); background: var(--panel) }
.case { border-top: 1px solid var(--line) }
.columns, .case > summary { display: grid; grid-template-columns: 100px 2fr 4fr 100px 50px 70px; gap: 12px; padding: 8px 4px }
.columns { font-size: 12px; color: var(--muted) }
:is(.columns, .case > summary) > :nth-child(n + 4) { text-align: right; font-variant-numeric: tabular-nums }
summary { cursor: pointer }
.case > summary:hover { background: var(--panel) }
.status { font-weight: 600; color: var(--color); white-space: nowrap }
.status::before { content: '▸ ' }
[open] > summary > .status::before { content: '▾ ' }
.body { display: grid; gap: 10px; padding: 4px 4px 24px }
.pair { display: grid; grid-template-columns: 1fr 1fr; gap: 12px }
.pair > div { display: grid; gap: 6px; align-content: start }
.message, .answer, .call { padding: 8px 12px; border: 1px solid var(--line); border-radius: 6px; unicode-bidi: isolate }
.message { background: var(--panel) }
.text { white-space: pre-wrap; max-height: 420px; overflow: auto }
.call { font: 12.5px/1.5 var(--mono) }
.call > .text { margin-top: 6px; color: var(--muted) }
.call.removed, del { background: color-mix(in srgb, var(--red) 14%, transparent) }
.call.added, ins { background: color-mix(in srgb, var(--green) 16%, transparent) }
del, ins { text-decoration: none }
.tag { float: right; margin-left: 8px; font: 12px/1.5 system-ui, sans-serif; color: var(--muted) }
@media (max-width: 720px) {
  .columns { display: none }
  .case > summary { grid-template-columns: 100px 1fr auto; gap: 2px 8px }
  .case > summary > :nth-child(3) { grid-area: 2 / 1 / 2 / 4 }
  .case > summary > :nth-child(n + 5) { display: none }
}`;
