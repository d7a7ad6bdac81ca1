"""A database with this release's schema."""

from fanmill.storage.maintenance.migration import migrate
from fanmill.storage.sql.database import open_engine


def migrated(url):
    engine = open_engine(url)
    migrate(engine)
    engine.dispose()
    return url
