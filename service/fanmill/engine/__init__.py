"""One experiment's analysis: its evidence, guardrails, policy and stop rules together. No I/O."""
