import { useState } from 'react';

interface Bar {
  label: string;
  /** From the bottom up. Each has the CSS class that selects its colour. */
  segments: [className: string, value: number][];
  onClick?(): void;
}

interface Props {
  title: string;
  bars: Bar[];
  axisLabels: string[];
  formatValue(value: number): string;
}

const getTotal = ({ segments }: Bar) => segments.reduce((sum, [, value]) => sum + value, 0);

/** Stacked bars. The caption shows the value of the bar under the pointer, or else the peak. */
export function BarChart({ title, bars, axisLabels, formatValue }: Props) {
  const [hoveredIndex, setHoveredIndex] = useState(-1);
  const hoveredBar = bars[hoveredIndex];
  const peak = Math.max(...bars.map(getTotal));
  const describeBar = (bar: Bar) => `${bar.label}: ${formatValue(getTotal(bar))}`;
  return (
    <figure className="chart" aria-label={title}>
      <figcaption>
        <h3>{title}</h3>
        <small>{hoveredBar ? describeBar(hoveredBar) : `Peak ${formatValue(peak)}`}</small>
      </figcaption>
      <div className="bars" onMouseLeave={() => setHoveredIndex(-1)}>
        {bars.map((bar, index) => (
          <button
            key={index}
            tabIndex={-1}
            aria-label={describeBar(bar)}
            onMouseEnter={() => setHoveredIndex(index)}
            onClick={bar.onClick}
          >
            {bar.segments.map(([className, value]) => (
              <i key={className} className={className} style={{ height: `${(100 * value) / (peak || 1)}%` }} />
            ))}
          </button>
        ))}
      </div>
      <small className="axis">
        {axisLabels.map((label) => (
          <span key={label}>{label}</span>
        ))}
      </small>
    </figure>
  );
}
