"""What an asynchronous call returns."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from quadrille import _native
from quadrille.distributed._error import Error
from quadrille.distributed._uncompiled import uncompiled
from quadrille.distributed._worker import Worker, on_worker

# How often a wait asks whether the job has failed.
POLL_SECONDS = 0.05


def take_failure(job: _native.Job) -> None:
    """Lets the GPU's streams go on, since the program is being told of the job's failure."""
    with contextlib.suppress(Error):
        job.check()


@uncompiled
class Finished(dist.Work):  # type: ignore[misc]
    """A call that has succeeded."""

    _error: Exception | None = None

    def __init__(self, result: list[Any]) -> None:
        super().__init__()
        self._result = result

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        return self._error

    def result(self) -> list[Any]:
        self.wait()
        return self._result

    def get_future(self) -> torch.futures.Future:
        future = torch.futures.Future()
        future.set_result(self._result)
        return future


@uncompiled
class Batch(Finished):
    """The calls between the start and the end of coalescing."""

    def __init__(self, works: list[Finished]) -> None:
        super().__init__([])
        self._works = works

    def wait(self, timeout: timedelta | None = None) -> bool:
        return all(work.wait(timeout) for work in self._works)

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self._works)

    def get_future(self) -> torch.futures.Future:
        futures = [work.get_future() for work in self._works]
        return torch.futures.collect_all(futures).then(
            lambda _: [tensor for future in futures for tensor in future.wait()]
        )


@uncompiled
class Work(Finished):
    """A call that another thread will `complete`."""

    worker: Worker | None = None
    """That thread."""
    job: _native.Job

    def __init__(self, result: list[Any]) -> None:
        super().__init__(result)
        self._lock = threading.Lock()
        # The futures to complete; `None` once the outcome is known.
        self._signals: list[torch.futures.Future] | None = []
        self._completed = threading.Event()

    def complete(self, action: Callable[[], object]) -> None:
        """Ends the call with the outcome of `action`."""
        try:
            action()
        except Exception as error:  # noqa: BLE001 - it is raised where the call is awaited
            self._error = error
        with self._lock:
            signals, self._signals = self._signals or [], None
        for signal in signals:
            signal.set_result(None)
        self._completed.set()

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = timeout.total_seconds() if timeout else 0
        if self.worker is not None:
            self.worker.serve_until(lambda: self._signals is None)
        in_own_callback = self._signals is None and on_worker()
        if not (in_own_callback or self._await(seconds if seconds > 0 else math.inf)):
            raise Error(f"the call has not ended after {seconds:g} s, and goes on")
        self._raise()
        return True

    def is_completed(self) -> bool:
        return self._completed.is_set()

    def get_future(self) -> torch.futures.Future:
        # To C++ callers such as DDP, a future given `set_exception` has succeeded with an odd
        # value. One whose callback raises has failed.
        signal = torch.futures.Future()
        future = signal.then(lambda _: self._outcome())
        with self._lock:
            if self._signals is not None:
                self._signals.append(signal)
                return future
        signal.set_result(None)
        return future

    def _await(self, seconds: float) -> bool:
        """A failed call on a GPU ends only after the program has taken the job's error."""
        deadline = time.monotonic() + seconds
        while not self._completed.wait(min(POLL_SECONDS, deadline - time.monotonic())):
            try:
                self.job.check()
            except Error:
                self._completed.wait(POLL_SECONDS if on_worker() else None)
                raise
            if time.monotonic() >= deadline:
                return False
        return True

    def _raise(self) -> None:
        if isinstance(self._error, Error):
            take_failure(self.job)
        self._outcome()

    def _outcome(self) -> list[Any]:
        if self._error is not None:
            raise self._error
        return self._result


@uncompiled
class StreamWork(Work):
    """A call that is on the current stream of a GPU. As with NCCL, streams wait, not the host."""

    def __init__(self, result: list[Any], device: torch.device) -> None:
        super().__init__(result)
        self._device = device
        self._end = torch.cuda.current_stream(device).record_event()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            super().wait(timeout)
        elif not self._completed.is_set():
            self.job.check()
        self._raise()
        torch.cuda.current_stream(self._device).wait_event(self._end)
        return True

    def is_completed(self) -> bool:
        return not self.is_success() or (
            super().is_completed() and bool(self._end.query())
        )

    def exception(self) -> Exception | None:
        """A call that fails is held, and so does not end, until `wait` has raised."""
        if not self._completed.is_set():
            try:
                self.job.check(is_shown=False)
            except Error as error:
                return error
        return self._error

    def get_future(self) -> torch.futures.Future:
        # The future records an event on the current stream, for its consumers to wait on.
        future = torch.futures.Future(devices=[self._device])
        future.set_result(self.result())
        return future
