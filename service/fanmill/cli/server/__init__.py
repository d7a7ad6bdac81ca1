"""The commands that run where the database is: serve, backup, copy-database."""
