"""API keys and dashboard sessions."""
