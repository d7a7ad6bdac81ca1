// The anonymous id is in a cookie, so that a server that renders the page can read it too.

import { withStorage } from "./runtime.js";

const YEAR_SECONDS = 31_536_000;

export const readCookie = () =>
  withStorage(() => {
    const value = /(?:^|; )fanmill_id=([^;]+)/.exec(document.cookie)?.[1];
    return value && decodeURIComponent(value);
  });

/** Without a `domain` the cookie is this host's alone. An empty id removes the cookie. */
export const writeCookie = (id: string, domain?: string) =>
  withStorage(() => {
    document.cookie =
      `fanmill_id=${encodeURIComponent(id)}; path=/; samesite=lax` +
      `; max-age=${id ? YEAR_SECONDS : 0}` +
      (domain ? `; domain=${domain}` : "") +
      (location.protocol === "https:" ? "; secure" : "");
  });
