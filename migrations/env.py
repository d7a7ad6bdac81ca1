"""Alembic's entry point. The service supplies the connection and the transaction."""

from alembic import context

from fanmill.storage.maintenance.migration import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
