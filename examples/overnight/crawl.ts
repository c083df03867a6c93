import { defineTool } from 'longturn';

const MAX_PAGES = 1000;

interface Link {
  url: string;
  foundOn?: string;
}

interface CrawlState {
  links: Link[];
  /** The number of `links` that have been fetched. */
  checkedCount: number;
  brokenLinks: (Link & { status: number })[];
}

/** Returns the page's status, and the pages of the same site that it links or redirects to. */
async function fetchPage(url: string, signal: AbortSignal): Promise<{ status: number; urls: string[] }> {
  const response = await fetch(url, { signal, redirect: 'manual' });
  const isHtml = response.ok && response.headers.get('content-type')?.includes('html');
  const html = isHtml ? await response.text() : ((await response.body?.cancel()) ?? '');
  const targets = [...html.matchAll(/href="([^"#]{1,200})["#]/g)].map(([, href]) => href!);
  const urls = [...targets, response.headers.get('location') ?? url]
    .filter((target) => URL.canParse(target, url))
    .map((target) => new URL(target, url))
    .filter(({ origin }) => origin === new URL(url).origin);
  return { status: response.status, urls: urls.map(String) };
}

export const crawlSite = defineTool({
  name: 'crawl_site',
  description: 'Fetch every page of the site, and list its broken links.',
  readOnly: true,
  retry: 3,
  timeout: '2h',
  async run(_input, { checkpoint, saveCheckpoint, reportProgress, signal }) {
    const url = new URL(process.env.SITE_URL ?? 'http://localhost:8080/').href;
    const state = (checkpoint as CrawlState | undefined) ?? { links: [{ url }], checkedCount: 0, brokenLinks: [] };
    const knownUrls = new Set(state.links.map((link) => link.url));
    while (state.checkedCount < state.links.length) {
      const link = state.links[state.checkedCount]!;
      const { status, urls } = await fetchPage(link.url, signal);
      if (status >= 400) state.brokenLinks.push({ ...link, status });
      for (const linkedUrl of urls) {
        if (knownUrls.has(linkedUrl) || knownUrls.size >= MAX_PAGES) continue;
        knownUrls.add(linkedUrl);
        state.links.push({ url: linkedUrl, foundOn: link.url });
      }
      state.checkedCount++;
      await saveCheckpoint(state);
      reportProgress(`${state.checkedCount} of ${state.links.length} pages`);
    }
    return { pages: state.links.map((link) => new URL(link.url).pathname), brokenLinks: state.brokenLinks };
  },
});
