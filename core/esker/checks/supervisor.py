"""Hands cases to child processes, and goes on when one crashes or hangs."""

import queue
from collections import Counter, deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..errors import UnavailableError
from .child import Child, Greeting, Planned
from .results import Outcome, Result

_TICK_SECONDS = 0.5
_STRIKES = 2
"""A hang costs a whole deadline, so after this many the rest of its family is not run."""


class Supervisor:
    def __init__(
        self, module: str, request: Mapping[str, Any], deadline: float, hurried: bool = False
    ) -> None:
        """If `hurried`, the rest of a family is left out once a case has cost a process."""
        self._arguments, self._hurried = (module, request, deadline), hurried
        self._children: set[Child] = set()
        self._idle: deque[Child] = deque()
        self._strikes: Counter[str] = Counter()
        self.running: set[str] = set()

    def start(self) -> Greeting:
        """Raises UnavailableError if there is nothing to test."""
        child, greeting = self._new_child()
        self._idle.append(child)
        return greeting

    def run(self, cases: Sequence[Planned], jobs: int = 1) -> Generator[Result | None, None, None]:
        """A result for each case, and None twice a second while there is none."""
        yield from self._run_together([case for case in cases if not case.alone], jobs)
        while len(self._idle) > 1:  # they hold memory on the device
            self._dismiss(self._idle.pop())
        yield from self._run_together([case for case in cases if case.alone], 1)

    def close(self) -> None:
        for child in list(self._children):
            if child not in self._idle:
                child.kill()
            self._dismiss(child)

    def _run_together(self, cases: Sequence[Planned], jobs: int) -> Iterator[Result | None]:
        waiting, results = deque(cases), queue.SimpleQueue[Result]()
        refusals: list[str] = []
        with ThreadPoolExecutor(jobs) as pool:
            workers = [
                pool.submit(self._work, waiting, results, refusals)
                for _ in range(min(jobs, len(cases)))
            ]
            try:
                while not all(worker.done() for worker in workers) or not results.empty():
                    try:
                        yield results.get(timeout=_TICK_SECONDS if waiting else 0.05)
                    except queue.Empty:
                        yield None
            except BaseException:
                waiting.clear()
                for child in list(self._children):
                    child.kill()
                raise
        for worker in workers:
            worker.result()
        for case in waiting:
            yield Result(name=case.name).end(Outcome.NOT_RUN, refusals[-1])

    def _work(
        self, waiting: deque[Planned], results: "queue.SimpleQueue[Result]", refusals: list[str]
    ) -> None:
        child = _take(self._idle)
        while waiting:
            try:
                child = child or self._new_child()[0]
            except UnavailableError as error:  # another job may still have its child
                refusals.append(str(error))
                return
            if case := _take(waiting):
                results.put(self._run_case(case, child))
            if not child.usable:
                self._dismiss(child)
                child = None
        if child:
            self._idle.append(child)

    def _run_case(self, case: Planned, child: Child) -> Result:
        family = case.family or case.name
        if self._strikes[family] >= _STRIKES:
            return Result(name=case.name).end(Outcome.NOT_RUN, "a case like it hung or crashed")
        self.running.add(case.name)
        result = child.run(case.name)
        self.running.discard(case.name)
        self._strikes[family] += result.outcome is Outcome.HUNG
        if self._hurried and not child.usable:
            self._strikes[family] = _STRIKES
        return result

    def _new_child(self) -> tuple[Child, Greeting]:
        self._children.add(child := Child(*self._arguments))
        try:
            return child, child.greeting()
        except UnavailableError:
            self._dismiss(child)
            raise

    def _dismiss(self, child: Child) -> None:
        self._children.discard(child)
        child.close()


def _take(items: deque[Any]) -> Any:
    """None if another thread was quicker."""
    try:
        return items.popleft()
    except IndexError:
        return None
