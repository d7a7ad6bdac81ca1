"""Reading experiments: status reports, warnings, history and lists."""
