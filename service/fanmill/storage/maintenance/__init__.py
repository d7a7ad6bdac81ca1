"""Work on a whole database: migration, backup, transfer to PostgreSQL, and purging."""
