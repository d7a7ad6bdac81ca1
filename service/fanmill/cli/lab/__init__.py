"""The commands that plan, simulate and replay experiments."""
