"""Threads: do each piece of work once, ahead of time where that hides a round trip, or in parallel."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

from rocmpin.errors import RocmpinError

T = TypeVar("T")
R = TypeVar("R")
_MAX_THREADS = 32


class Workers:
    """Remembers the results of work by key, and prefetches in the background.

    The threads are daemons, unlike an executor's, so a prefetch that was not needed never delays the exit.
    """

    def __init__(self) -> None:
        self._futures: dict[Hashable, _Future] = {}
        self._prefetches: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._awake = False
        self._stopped = False
        self._threads = 0
        self._unfinished = 0

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """Return the result for a key: do the work, or wait for the thread that is doing it."""
        mine = _Future()
        future = self._futures.setdefault(key, mine)
        if future is mine:
            future.fill(work)
        result: T = future.result()
        return result

    def prefetch(self, work: Callable[[], object]) -> None:
        """Queue work that may turn out to be needed.

        It waits until `wake`, since a warm cache leaves no latency to hide.
        """
        with self._lock:
            self._unfinished += 1
        self._prefetches.put(work)
        self._start_threads()

    def wake(self) -> None:
        """Let the queued prefetches start."""
        self._awake = True
        self._start_threads()

    def stop(self) -> None:
        """End the threads once they finish what they are doing. Queued work is dropped."""
        self._stopped = True
        for _ in range(self._threads):
            self._prefetches.put(None)

    def _start_threads(self) -> None:
        """Start threads until each unfinished prefetch has one, up to the limit."""
        if self._stopped or not self._awake:
            return
        with self._lock:
            wanted = max(0, min(_MAX_THREADS, self._unfinished) - self._threads)
            self._threads += wanted
        for _ in range(wanted):
            threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while (work := self._prefetches.get()) and not self._stopped:
            # `once` has kept the error for whoever does need the result.
            with contextlib.suppress(RocmpinError, RuntimeError, OSError):
                work()
            with self._lock:
                self._unfinished -= 1


def in_parallel(work: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Apply `work` to the items on several threads, and return the results in order.

    The first failure is raised at once, and no further item is started.
    """
    # The threads share one iterator. That is safe over a list, and would not be over a generator.
    waiting = iter(list(enumerate(items)))
    finished: queue.SimpleQueue[tuple[int, _Future]] = queue.SimpleQueue()
    failed = threading.Event()

    def serve() -> None:
        for position, item in waiting:
            if not failed.is_set():
                future = _Future()
                future.fill(partial(work, item))
                finished.put((position, future))

    for _ in range(min(threads, len(items))):
        threading.Thread(target=serve, daemon=True).start()
    results: dict[int, R] = {}
    try:
        while len(results) < len(items):
            position, future = finished.get()
            results[position] = future.result()
    finally:
        failed.set()
    return [results[position] for position in range(len(items))]


class _Future:
    """A value or an error that other threads can wait for."""

    def __init__(self) -> None:
        self._unfilled = threading.Lock()  # far cheaper to make than an Event
        self._unfilled.acquire()
        self.value: Any = None
        self.error: BaseException | None = None

    def fill(self, work: Callable[[], object]) -> None:
        try:
            self.value = work()
        except BaseException as error:
            self.error = error
        self._unfilled.release()

    def result(self) -> Any:
        with self._unfilled:
            if self.error:
                raise self.error
            return self.value
