"""The commands that call a running service: status, apply, export, keys."""
