"""`fanmill serve`: migrate the database, then start the workers and the analyser."""

import os
import sys

import click
from redis import RedisError

from fanmill.app.settings import KEY_VARIABLES, keys_file, prepare_data_dir
from fanmill.domain.errors import Invalid
from fanmill.storage.maintenance.migration import migrate
from fanmill.storage.redis.link import open_pool
from fanmill.storage.sql.database import open_engine

MOST_DEFAULT_WORKERS = 4


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@click.option("--workers", type=click.IntRange(1), help="[default: one a core, at most 4]")
def command(host: str, port: int, workers: int | None) -> None:
    """Migrate the database, then serve and analyse."""
    settings = prepare_data_dir(os.environ)
    if settings.redis_url:
        _check_redis_options(settings.redis_url)
    engine = open_engine(settings.database)
    migrate(engine)
    engine.dispose()
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    workers = workers or min(os.cpu_count() or 1, MOST_DEFAULT_WORKERS)
    if settings.log_format == "text":
        click.echo(f"Fanmill is starting at http://{address}", err=True)
        if not all(map(os.environ.get, KEY_VARIABLES)):
            click.echo(f"Its keys are in {keys_file(os.environ)}", err=True)
    program = [sys.executable, "-P", "-m", "fanmill.web.server", address, str(workers)]
    # Each process has one thread's work for numpy; more threads would only fight the workers.
    os.execve(sys.executable, program, {"OPENBLAS_NUM_THREADS": "1", **os.environ})


def _check_redis_options(url: str) -> None:
    """Refuse wrong options now, which would otherwise fail in a worker. No socket is opened."""
    try:
        open_pool(url).make_connection()
    except (RedisError, TypeError, ValueError) as error:
        raise Invalid(f"FANMILL_REDIS_URL has a wrong option after its `?`: {error}") from error
