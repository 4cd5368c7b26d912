"""Ports to listen on, and waiting for what other processes do."""

import socket
import time


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(probe, timeout=60, interval=0.1):
    """Return the first truthy result of `probe()`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        assert time.monotonic() < deadline, f"{probe.__qualname__} gave {result!r} for {timeout} s"
        time.sleep(interval)
    return result
