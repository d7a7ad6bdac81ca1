"""Creating and changing experiments, by the admin API or from a file."""
