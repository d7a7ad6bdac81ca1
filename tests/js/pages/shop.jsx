import { FanmillProvider, useChoice, useClient } from "fanmill-client/react";
import { StrictMode, useEffect } from "react";

const WRAPPERS = {
  contents: { display: "contents" },
  text: { display: "contents" },
  hidden: { visibility: "hidden" },
};

function Button({ experiment, attributes, wrapper }) {
  const client = useClient();
  const { arm, reason, loading, ref } = useChoice(experiment, { default: "blue", attributes });
  useEffect(() => {
    if (window.shown.at(-1) !== arm) window.shown.push(arm);
  });
  const buy = () => client.reward(experiment, { value: 1 });
  return (
    <p>
      <span ref={ref} style={WRAPPERS[wrapper]} data-state={loading ? "loading" : reason}>
        {wrapper === "text" ? arm : <button onClick={buy}>{arm}</button>}
      </span>
    </p>
  );
}

/** Two buttons of one experiment, below the fold. */
export function Shop({ client, choices, unit, loading, ...button }) {
  useEffect(() => {
    window.mounted = true;
  });
  return (
    <StrictMode>
      <FanmillProvider client={client} choices={choices} unit={unit} loading={loading}>
        <div style={{ height: "300vh" }} />
        <Button {...button} />
        <Button {...button} />
      </FanmillProvider>
    </StrictMode>
  );
}
