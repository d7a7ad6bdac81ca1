// The file that the service serves at /fanmill.js. `npm run build:script` writes it.

import { Client } from "./client.js";
import { runMarkup } from "./markup.js";

const page = window as { Fanmill?: { Client: typeof Client; client?: Client } };
const fanmill = (page.Fanmill ??= { Client });
const tag = document.currentScript as HTMLScriptElement | null;

// A second copy of the tag would send every reward again.
if (tag?.dataset.key !== undefined && !fanmill.client) {
  const { key, url = new URL(".", tag.src).href, consent, cookieDomain, timeoutMs } = tag.dataset;
  fanmill.client = new Client({
    url,
    key,
    cookieDomain,
    consent: consent ? consent === "true" : undefined,
    timeoutMs: timeoutMs ? Number(timeoutMs) : undefined,
  });
  runMarkup(fanmill.client);
}
