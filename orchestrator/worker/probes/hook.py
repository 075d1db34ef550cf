"""The function that a probe puts around the expressions of the user's code that it watches."""

from typing import Any, Callable


class Hook:
    """Passes an event and an expression's value to `notice`, and returns the value unchanged.

    An error in `notice` never reaches the user's code.
    """

    def __init__(self, notice: Callable[[Any, Any], None]) -> None:
        self._notice = notice

    def __call__(self, event: Any, value: Any) -> Any:
        try:  # noqa: SIM105 (`suppress` would double the cost of a pass)
            self._notice(event, value)
        except Exception:
            pass
        return value

    def __reduce__(self) -> Any:
        """Pickles the hook as a function that only returns its value.

        That is needed when a function of the user's is pickled by value for another process.
        """
        return eval, ("lambda event, value: value", {})
