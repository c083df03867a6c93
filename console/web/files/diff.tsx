import { useQuery } from '@tanstack/react-query';
import { structuredPatch } from 'diff';
import { Download } from 'lucide-react';
import { useState } from 'react';
import { Loading, LoadMoreButton } from '../components.js';
import { EscapedText } from '../content/value.js';
import { formatBytes, formatInteger } from '../format.js';
import { fetchFileVersion, getDownloadUrl, MAX_TEXT_BYTES, type FileLocation, type FileVersion } from './api.js';

const LINES_PER_PAGE = 500;
const MAX_LINE_LENGTH = 2000;
/** A diff's time grows with the square of the changed lines. Above this many, the two versions are shown whole. */
const MAX_EDIT_LENGTH = 2000;

interface Line {
  kind: 'added' | 'deleted' | 'context' | 'marker';
  text: string;
  oldNumber?: number;
  newNumber?: number;
}

interface Props {
  location: FileLocation;
  /** Whether to compare with the step before `location.step`. */
  isDiff?: boolean;
  /** A change of it loads the content again. */
  revision: unknown;
}

/** Shows a file's content, or what one step changed in it. */
export function FileView({ location, isDiff, revision }: Props) {
  const previousLocation = isDiff && location.step ? { ...location, step: location.step - 1 } : undefined;
  const { data, error } = useQuery({
    queryKey: ['file', location, isDiff, revision],
    gcTime: 0,
    async queryFn() {
      const [before, after] = await Promise.all([
        previousLocation ? fetchFileVersion(previousLocation) : null,
        fetchFileVersion(location),
      ]);
      const [oldText, newText] = [before ? before.text : '', after ? after.text : ''];
      if (oldText === undefined || newText === undefined) return { before, after };
      return { before, after, lines: isDiff ? computeDiffLines(oldText, newText) : splitLines(newText, 'context') };
    },
  });
  if (!data) return <Loading error={error} />;
  const { before, after, lines } = data;
  return (
    <>
      <p className="file-facts">
        <small>{describeVersions(before, after)}</small>
        {before?.info.type === 'file' && <DownloadLink location={previousLocation!} label="Before" />}
        {after?.info.type === 'file' && <DownloadLink location={location} label={before ? 'After' : 'Download'} />}
      </p>
      {lines && lines.length > 0 && <LineList lines={lines} isDiff={isDiff} />}
    </>
  );
}

function describeVersions(before: FileVersion | null, after: FileVersion | null): string {
  const versions = [before, after].filter((version) => version !== null);
  const describeChange = (format: (version: FileVersion) => string) => [...new Set(versions.map(format))].join(' → ');
  const describeType = ({ info: { type, size }, text }: FileVersion) => {
    if (type !== 'file') return type === 'symlink' ? 'Symbolic link' : 'Directory';
    return size > MAX_TEXT_BYTES ? 'Too large to show' : text === undefined ? 'Binary file' : 'Text';
  };
  const size = describeChange(({ info }) => formatBytes(info.size));
  return `${describeChange(describeType)} · ${size} · mode ${describeChange(({ info }) => info.mode.toString(8))}`;
}

function DownloadLink({ location, label }: { location: FileLocation; label: string }) {
  return (
    <a href={getDownloadUrl(location)} download>
      <Download aria-hidden /> {label}
    </a>
  );
}

function splitLines(text: string, kind: Line['kind']): Line[] {
  const numberName = kind === 'deleted' ? 'oldNumber' : 'newNumber';
  const texts = text === '' ? [] : text.replace(/\n$/, '').split('\n');
  return texts.map((lineText, index) => ({ kind, text: lineText, [numberName]: index + 1 }));
}

function computeDiffLines(oldText: string, newText: string): Line[] {
  const options = { context: 3, maxEditLength: MAX_EDIT_LENGTH };
  const patch = oldText && newText && structuredPatch('', '', oldText, newText, undefined, undefined, options);
  if (!patch) return [...splitLines(oldText, 'deleted'), ...splitLines(newText, 'added')];
  return patch.hunks.flatMap(({ oldStart, oldLines, newStart, newLines, lines }): Line[] => {
    let [oldNumber, newNumber] = [oldStart, newStart];
    const hunkLines = lines.map((line): Line => {
      const text = line.slice(1);
      if (line.startsWith('+')) return { kind: 'added', text, newNumber: newNumber++ };
      if (line.startsWith('-')) return { kind: 'deleted', text, oldNumber: oldNumber++ };
      if (line.startsWith(' ')) return { kind: 'context', text, oldNumber: oldNumber++, newNumber: newNumber++ };
      return { kind: 'marker', text: line };
    });
    return [{ kind: 'marker', text: `@@ -${oldStart},${oldLines} +${newStart},${newLines} @@` }, ...hunkLines];
  });
}

function LineList({ lines, isDiff }: { lines: Line[]; isDiff?: boolean }) {
  const [lineCount, setLineCount] = useState(LINES_PER_PAGE);
  return (
    <>
      <div className={isDiff ? 'file-lines diff' : 'file-lines'}>
        {lines.slice(0, lineCount).map(({ kind, text, oldNumber, newNumber }, index) => (
          <div key={index} className={kind}>
            {isDiff && <span className="line-number">{oldNumber}</span>}
            <span className="line-number">{newNumber}</span>
            <code>
              <EscapedText text={truncateLine(isDiff && kind !== 'context' ? text : text.replace(/\r$/, ''))} />
            </code>
          </div>
        ))}
      </div>
      {lines.length > lineCount && <LoadMoreButton onClick={() => setLineCount(lineCount + LINES_PER_PAGE)} />}
    </>
  );
}

function truncateLine(text: string): string {
  const omittedCount = text.length - MAX_LINE_LENGTH;
  return omittedCount > 0
    ? `${text.slice(0, MAX_LINE_LENGTH)}… (${formatInteger(omittedCount)} more characters)`
    : text;
}
