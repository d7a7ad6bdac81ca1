"""The analyser's process, which `fanmill serve` starts and supervises."""

import logging
import os
import signal
import sys
import threading
import time

from fanmill.app.analyse import analyse
from fanmill.app.logs import configure_logs
from fanmill.app.service import Service
from fanmill.app.settings import read_settings
from fanmill.domain.errors import Unavailable

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.5


def main(supervisor: int) -> None:
    """All its work is transactional, so it may be ended by any signal at any moment."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_outlive_nobody, args=(supervisor,), daemon=True).start()
    settings = read_settings(os.environ)
    configure_logs(settings)
    service = Service(settings)
    while True:
        service.poll()
        try:
            if analyse(service):
                continue
        except Unavailable:
            pass
        except Exception:
            log.exception("The analyser failed, and will try again.")
        time.sleep(LOOK_SECONDS)


def _outlive_nobody(supervisor: int) -> None:
    while os.getppid() == supervisor:
        time.sleep(LOOK_SECONDS)
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
