import { useMemo } from 'react';
import type { StepUsage } from '../../../client/index.js';
import { getTotalTokens, type Usage } from '../../../protocol/usage.js';
import { BarChart } from '../bar-chart.js';
import { formatUsd, formatCompact, formatInteger } from '../format.js';
import { addCharges } from './steps.js';

const MAX_BARS = 48;

export const TOKEN_LABELS = [
  ['cache_read_input_tokens', 'Cache read'],
  ['cache_creation_input_tokens', 'Cache write'],
  ['input_tokens', 'Input'],
  ['output_tokens', 'Output'],
] as const;

const TOKEN_KEYS = TOKEN_LABELS.map(([key]) => key);
const getCost = (usage: Usage) => usage.usd ?? 0;
const CHART_METRICS = {
  tokens: { title: 'Tokens by step', usageKeys: TOKEN_KEYS, getTotal: getTotalTokens, formatValue: formatCompact },
  cost: { title: 'Cost by step', usageKeys: ['usd'] as const, getTotal: getCost, formatValue: formatUsd },
};

interface Props {
  steps: StepUsage[];
  measure: keyof typeof CHART_METRICS;
  onSelectStep(step: number): void;
}

interface Bar {
  step: number;
  usage: Usage;
}

/** With more than `MAX_BARS` steps, each bar shows the largest of several consecutive steps. A mean would hide it. */
function selectPeakSteps(steps: StepUsage[], getTotal: (usage: Usage) => number): Bar[] {
  const stepsPerBar = Math.ceil(steps.length / MAX_BARS);
  return Array.from({ length: Math.ceil(steps.length / stepsPerBar) }, (_, index) =>
    steps
      .slice(index * stepsPerBar, (index + 1) * stepsPerBar)
      .map(({ step, usage, charges }) => ({ step, usage: addCharges(usage, charges) }))
      .reduce((peak, bar) => (getTotal(bar.usage) > getTotal(peak.usage) ? bar : peak)),
  );
}

export function Chart({ steps, measure, onSelectStep }: Props) {
  const { title, usageKeys, getTotal, formatValue } = CHART_METRICS[measure];
  const bars = useMemo(() => selectPeakSteps(steps, getTotal), [steps, getTotal]);
  const axisLabels = [
    `Step ${steps[0]!.step}`,
    steps.length > MAX_BARS && `peak of each ${Math.ceil(steps.length / MAX_BARS)}`,
    steps.length > 1 && formatInteger(steps.at(-1)!.step),
  ];
  return (
    <BarChart
      title={title}
      formatValue={formatValue}
      bars={bars.map(({ step, usage }) => ({
        label: `Step ${step}`,
        segments: usageKeys.map((key) => [key, usage[key] ?? 0]),
        onClick: () => onSelectStep(step),
      }))}
      axisLabels={axisLabels.filter((label) => label !== false)}
    />
  );
}
