"""How long-running work tells its caller what is going on."""


class Progress:
    """Hears nothing. The command's subclass draws on the terminal."""

    def say(self, text: str) -> None:
        """A line that stays."""

    def step(self, label: str, done: int = 0, total: int = 0, left: float | None = None) -> None:
        """`done` of `total` things under `label` are finished, with about `left` seconds to go."""

    def steps(self, label: str, done: int, total: int | None) -> None:
        """A long execution of the user's program has taken so many of its own steps."""
