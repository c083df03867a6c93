import { agentTool, defineAgent } from 'longturn';
import { sleepTool, textEditor } from 'longturn/tools';
import { crawlSite } from './crawl.js';

const analyst = defineAgent({
  name: 'analyst',
  model: 'claude-sonnet-5-5',
  system: "You get one broken link and the site's pages. Name the page that the link should point to, and say why.",
  limits: { duration: '10m' },
});

export default defineAgent({
  name: 'overnight',
  model: 'claude-opus-5-5',
  system: [
    'You audit a web site for broken links while its traffic is low.',
    'Start report.md with your plan, and sleep until the time that the user gives. Then crawl the site,',
    'hand each broken link to an analyst, in parallel, and add their findings to report.md.',
  ].join(' '),
  tools: [sleepTool({ max: '16h' }), crawlSite, agentTool(analyst), textEditor()],
  limits: { duration: '20h', usd: 10 },
});
