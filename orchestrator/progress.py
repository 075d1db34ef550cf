"""How long-running work tells its caller what is going on."""


class Progress:
    """A receiver of progress reports that ignores them. The command's subclass draws them."""

    def say(self, text: str) -> None:
        """Shows a line of text that stays on the screen."""

    def step(self, label: str, done: int = 0, total: int = 0, left: float | None = None) -> None:
        """Reports that `done` of `total` items are finished, with about `left` seconds to go."""

    def steps(self, label: str, done: int, total: int | None) -> None:
        """Reports that a long execution of the user's program has done `done` steps of its loop."""
