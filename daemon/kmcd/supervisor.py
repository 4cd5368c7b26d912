"""The process: its threads, their signs of life, and how it ends.

The store is consistent after every write, so stopping needs no cooperation from the threads. They
get a few seconds to leave the group, and then the process exits whatever they are doing.
"""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from kmc.errors import InputError
from kmcd import logs
from kmcd.config import Config
from kmcd.errors import DaemonError

GOODBYE_SECONDS = 4
log = logging.getLogger(__name__)


class Threads:
    """Runs the daemon's parts. The first exception in any of them stops the process."""

    def __init__(self) -> None:
        self.stopping = False
        self.exit_code = 0
        self.beats: dict[str, float] = {}
        self._awaited: list[threading.Thread] = []

    def start(self, name: str, work: Callable[[], object], *, awaited: bool = False) -> None:
        """Run `work` in a thread. If `awaited`, it gets a moment to finish at a stop."""

        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self.fail(error)

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        if awaited:
            self._awaited.append(thread)

    def fail(self, error: BaseException) -> None:
        if self.stopping:
            return
        if isinstance(error, InputError | DaemonError):
            log.critical("Stopping: %s", error)
        else:
            log.critical("Stopping on an unexpected error", exc_info=error)
        self.exit_code = 2 if isinstance(error, InputError) else 1
        self.stopping = True

    def pause(self, seconds: float) -> bool:
        """Sleep, and return whether to carry on."""
        deadline = time.monotonic() + seconds
        while not self.stopping and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))
        return not self.stopping

    def beat(self, part: str) -> None:
        """Record that a part is making progress, or has nothing to do."""
        self.beats[part] = time.monotonic()

    def finish(self) -> None:
        deadline = time.monotonic() + GOODBYE_SECONDS
        for thread in self._awaited:
            thread.join(max(0, deadline - time.monotonic()))


def supervise(config: Config) -> NoReturn:
    """Run the daemon until a signal or a failure, then end the process."""
    logs.configure(config.log)
    threads = Threads()

    def on_signal(*_: object) -> None:
        threads.stopping = True

    def start() -> None:
        from kmcd.service import run_service  # slow to import, and a signal must not wait

        run_service(config, threads)

    signal.signal(signal.SIGTERM, on_signal)
    signal.signal(signal.SIGINT, on_signal)
    threads.start("service", start)
    while threads.pause(60):
        pass
    threads.finish()
    if not threads.exit_code:
        log.info("Stopped")
    os._exit(threads.exit_code)  # a thread may be deep in the compiler or the kernel
