"""Do each piece of work once, and ahead of time where that hides a round trip."""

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
_MOST_THREADS = 32


class _Outcome:
    def __init__(self) -> None:
        self.ready = threading.Event()
        self.value: Any = None
        self.error: BaseException | None = None

    def fill(self, work: Callable[[], object]) -> None:
        try:
            self.value = work()
        except BaseException as error:
            self.error = error
        self.ready.set()

    def result(self) -> Any:
        self.ready.wait()
        if self.error:
            raise self.error
        return self.value


class Workers:
    """The threads are daemons, unlike an executor's, so a guess that was not needed never delays the exit."""

    def __init__(self) -> None:
        self._outcomes: dict[Hashable, _Outcome] = {}
        self._guesses: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._awake = self._stopped = False
        self._threads = self._unfinished = 0

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """Do the work, or wait for the thread that is doing it."""
        mine = _Outcome()
        outcome = self._outcomes.setdefault(key, mine)
        if outcome is mine:
            outcome.fill(work)
        result: T = outcome.result()
        return result

    def guess(self, work: Callable[[], object]) -> None:
        """Work that may turn out to be needed. It waits until `wake`: a warm cache leaves nothing to hide."""
        with self._lock:
            self._unfinished += 1
        self._guesses.put(work)
        self._staff()

    def wake(self) -> None:
        self._awake = True
        self._staff()

    def stop(self) -> None:
        self._stopped = True
        for _ in range(self._threads):
            self._guesses.put(None)

    def _staff(self) -> None:
        with self._lock:
            wanted = min(_MOST_THREADS, self._unfinished) - self._threads if self._awake and not self._stopped else 0
            self._threads += max(wanted, 0)
        for _ in range(wanted):
            threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while (work := self._guesses.get()) and not self._stopped:
            # `once` has kept the error for whoever does need the result.
            with contextlib.suppress(RocmpinError, RuntimeError):
                work()
            with self._lock:
                self._unfinished -= 1


def in_parallel(work: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Results in order. The first failure is raised at once, and no further item is started."""
    waiting = iter(list(enumerate(items)))
    finished: queue.SimpleQueue[tuple[int, _Outcome]] = queue.SimpleQueue()
    failed = threading.Event()

    def serve() -> None:
        for place, item in waiting:
            if not failed.is_set():
                outcome = _Outcome()
                outcome.fill(partial(work, item))
                finished.put((place, outcome))

    for _ in range(min(threads, len(items))):
        threading.Thread(target=serve, daemon=True).start()
    results: dict[int, R] = {}
    try:
        while len(results) < len(items):
            place, outcome = finished.get()
            results[place] = outcome.result()
    finally:
        failed.set()
    return [results[place] for place in range(len(items))]
