"""Keeping work going ahead of its consumer, in order and in bounded memory."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

NO_WORK: Future[Any] = Future()  # for an item that only keeps its place; its value is None
NO_WORK.set_result(None)


def in_order(
    started: Iterable[tuple[Item, Future[Value]]], ahead: int
) -> Iterator[tuple[Item, Value]]:
    """Yield each item with its value, drawing up to `ahead` more while one is being worked out."""
    pending: deque[tuple[Item, Future[Value]]] = deque()

    def oldest() -> tuple[Item, Value]:
        item, future = pending.popleft()
        return item, future.result()

    try:
        for pair in started:
            pending.append(pair)
            while pending and (len(pending) > ahead or pending[0][1] is NO_WORK):
                yield oldest()
        while pending:
            yield oldest()
    finally:
        for _, future in pending:
            future.cancel()
