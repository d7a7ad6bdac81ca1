"""How every process of the service logs."""

import logging

from fanmill.app.settings import Settings


def configure_logs(settings: Settings) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s %(message)s")
