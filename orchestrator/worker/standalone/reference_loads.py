"""Fixed pure-Python work, to time an interpreter by itself: `python -I -S reference_loads.py`.

Prints the names of its loads, then answers each name on standard input with that load's CPU
seconds. They import nothing, so every version of Python does the same work. Interpreters gain
unevenly, so each load is another kind of code that libraries are made of.
"""

import sys
from time import process_time
from typing import Any, Callable, Dict, Iterator

_SIZE = 4000  # a few milliseconds each


class _Node:
    def __init__(self, value: int) -> None:
        self._value = value

    @property
    def value(self) -> int:
        return self._value

    def plus(self, other: "_Node") -> "_Node":
        return _Node(self.value + other.value)

    def __hash__(self) -> int:
        return self._value

    def __enter__(self) -> "_Node":
        return self

    def __exit__(self, *_: object) -> None:
        pass


def _forwarding(function: Callable[..., Any]) -> Callable[..., Any]:
    def forward(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return forward


@_forwarding
def _checked(item: object, name: str = "") -> object:
    return hash(item) if isinstance(item, (int, _Node)) else getattr(item, name, None)


def _counted(stop: int) -> Iterator[int]:
    yield from range(stop)


def objects() -> None:
    total = _Node(0)
    for number in range(_SIZE):
        total = total.plus(_Node(number))


def dispatch() -> None:
    node = _Node(1)
    for _ in range(_SIZE // 2):
        with node:
            _checked(node)
            _checked("", name="shape")


def containers() -> None:
    for _ in range(_SIZE // 20):
        names = {f"op_{number}:0": number for number in _counted(20)}
        "/".join(sorted(name.split(":")[0] for name in names if names[name] % 3))


def arithmetic() -> None:
    total = 0.0
    for number in range(8 * _SIZE):
        total = total * 0.5 + number % 7 if number & 1 else total - 1


LOADS: Dict[str, Callable[[], None]] = {
    load.__name__: load for load in (objects, dispatch, containers, arithmetic)
}


def main() -> None:
    print(*LOADS, flush=True)
    for line in sys.stdin:
        load = LOADS[line.strip()]
        began = process_time()
        load()
        print(process_time() - began, flush=True)


if __name__ == "__main__":
    main()
