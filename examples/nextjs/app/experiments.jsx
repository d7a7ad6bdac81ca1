"use client";

import { Client } from "fanmill-client";
import { FanmillProvider, useChoice, useClient } from "fanmill-client/react";
import { useState } from "react";

export function Experiments({ settings, choices, children }) {
  const [client] = useState(() => new Client(settings));
  return (
    <FanmillProvider client={client} choices={choices}>
      {children}
    </FanmillProvider>
  );
}

export function Consent() {
  const client = useClient();
  return (
    <p>
      <button onClick={() => client.setConsent(true)}>Remember me</button>{" "}
      <button onClick={() => client.setConsent(false)}>Forget me</button>
    </p>
  );
}

export function BuyButton() {
  const client = useClient();
  const { arm, ref } = useChoice("buy-button", { default: "plain" });
  return (
    <p ref={ref}>
      <a href="/thanks" onClick={() => client.reward("buy-button")}>
        {arm === "urgent" ? "Buy now, while stocks last" : "Buy"}
      </a>
    </p>
  );
}
