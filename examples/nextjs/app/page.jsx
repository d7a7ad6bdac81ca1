import { Client } from "fanmill-client";
import { cookies } from "next/headers";

import { BuyButton, Consent, Experiments } from "./experiments";

// Made on first use, so that building the app needs no settings.
let fanmill;

export default async function Page() {
  // The cookie exists once the visitor has consented. Without it they get the control or the
  // winner, uncounted. Never make up an id here: every render, even a refresh, would be a new unit.
  const unit = (await cookies()).get("fanmill_id")?.value;
  const { FANMILL_URL: url, FANMILL_BROWSER_KEY: key } = process.env;
  fanmill ??= new Client({ url, key: process.env.FANMILL_CLIENT_KEY });

  // A preview stores nothing, so prefetches and those who never scroll are not counted. Known
  // crawlers are left out when the page sends the preview's ticket.
  const choice = await fanmill.choose("buy-button", { unit, default: "plain", preview: true });

  return (
    <Experiments settings={{ url, key }} choices={[choice]}>
      <h1>A kettle</h1>
      <Consent />
      <p style={{ height: "120vh" }}>
        Scroll down. If you have consented, you are counted when the button comes into view.
      </p>
      <BuyButton />
    </Experiments>
  );
}
