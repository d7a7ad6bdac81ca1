"""The tables, connections and the group commit, on SQLite and PostgreSQL."""
