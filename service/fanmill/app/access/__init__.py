"""Keys, and signing in to the dashboard."""
