"""Which of the shipped environments a request uses just as they are."""

from pathlib import Path

from orchestrator.environments import named
from orchestrator.runs.request import Request


def named_environments(request: Request) -> list[str]:
    options = request.options
    if options.python or options.as_of or options.with_packages or options.backend != "uv":
        return []
    if not request.environments:
        return named.default_names()
    paths = (named.path_of(text) for text in request.environments if not Path(text).exists())
    return list(dict.fromkeys(path.stem for path in paths if path))
