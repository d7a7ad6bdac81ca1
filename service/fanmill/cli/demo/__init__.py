"""`fanmill demo`, and its simulated visitors."""
