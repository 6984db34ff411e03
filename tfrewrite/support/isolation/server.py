"""A process that has imported TensorFlow and never used it, so that it can fork a clean child for each job.

Whoever wants a job sends the server one end of a new connection. The server answers on it twice: when the job has
started, and with its exit code. Jobs ask for jobs of their own in the same way.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import pickle
import shutil
import signal
import socket
import sys
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import NoReturn

from tfrewrite.support.isolation import child

_SECONDS_TO_CLEAN_UP = 2.0
_MAX_REQUEST_BYTES = 2**13

own_requests: socket.socket | None = None
"""In a job, where it sends its own requests."""


@dataclass
class _Job:
    pid: int
    client: Connection
    folder: Path
    kill_at: float | None = None

    def ask_to_end(self) -> None:
        if self.kill_at is None:
            self.kill_at = time.monotonic() + _SECONDS_TO_CLEAN_UP
            os.kill(self.pid, signal.SIGTERM)


def serve(incoming: int, outgoing: int, lifeline: int) -> NoReturn:
    """`incoming` and `outgoing` are the two ends of the socket for requests. `lifeline` closes with the program."""
    global own_requests
    own_requests = socket.socket(fileno=outgoing)
    _Server(socket.socket(fileno=incoming), lifeline).run()


def _preload(module: str) -> None:
    gc.disable()  # importing TensorFlow makes a million objects and no garbage
    with contextlib.suppress(Exception):  # the job imports it again, and reports that
        importlib.import_module(module)
    gc.freeze()
    gc.enable()


class _Server:
    def __init__(self, requests: socket.socket, lifeline: int) -> None:
        self._requests, self._lifeline = requests, lifeline
        self._jobs: dict[int, _Job] = {}
        """By a pipe that closes when the job ends."""

    def run(self) -> NoReturn:
        try:
            _preload("tensorflow")
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())
            while self._lifeline not in (ready := self._supervise([self._lifeline, self._requests])):
                if self._requests in ready:
                    self._start()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            ending = list(self._jobs.values())
            for job in ending:
                job.ask_to_end()
            while self._jobs:
                self._supervise([])
            for job in ending:
                shutil.rmtree(job.folder, ignore_errors=True)
            os._exit(0)

    def _start(self) -> None:
        request, (descriptor,), _, _ = socket.recv_fds(self._requests, _MAX_REQUEST_BYTES, 1)
        client, (folder, module) = Connection(descriptor), pickle.loads(request)
        _preload(module)
        ended, alive = os.pipe()
        if not (pid := os.fork()):
            try:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                self._requests.close()
                for each in (client, *(job.client for job in self._jobs.values())):
                    each.close()
                child.run(folder)
            finally:
                os._exit(1)
        os.close(alive)
        self._jobs[ended] = _Job(pid, client, folder)
        with contextlib.suppress(OSError):
            client.send("started")

    def _supervise(self, others: list) -> list:
        """Waits for any event, deals with those of the jobs, and returns them all."""
        running = [job.client for job in self._jobs.values() if job.kill_at is None]
        is_any_ending = len(running) < len(self._jobs)
        ready = wait([*others, *self._jobs, *running], 0.1 if is_any_ending else None)
        for ended, job in list(self._jobs.items()):
            if ended in ready:
                self._finish(ended)
            elif job.client in ready:  # it has given up, or is gone
                job.ask_to_end()
            elif job.kill_at is not None and time.monotonic() > job.kill_at:
                os.kill(job.pid, signal.SIGKILL)
        return ready

    def _finish(self, ended: int) -> None:
        job = self._jobs.pop(ended)
        os.close(ended)
        code = os.waitstatus_to_exitcode(os.waitpid(job.pid, 0)[1])
        with job.client:
            try:
                job.client.send(code)
            except OSError:  # nobody is left to remove it
                shutil.rmtree(job.folder, ignore_errors=True)
