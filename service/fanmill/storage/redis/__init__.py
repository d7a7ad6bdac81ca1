"""Redis, and the spool in which rewards wait while the database is unreachable."""
