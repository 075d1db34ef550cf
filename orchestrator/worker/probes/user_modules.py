"""Lets a probe change the user's modules as they are imported."""

import ast
from importlib.machinery import SourceFileLoader
from typing import Any, Callable, Sequence

from ..origins import users_file


def rewrite_on_import(
    roots: Sequence[str], rewrite: Callable[[ast.Module, str, str], None]
) -> None:
    """Passes the syntax tree of each user's module that is imported from now on to `rewrite`.

    `rewrite` changes the tree in place. It is also given the module's path, and that path relative
    to the roots.
    """
    loader: Any = SourceFileLoader
    path_stats, source_to_code = loader.path_stats, loader.source_to_code

    def no_bytecode(each: Any, path: str) -> Any:
        if users_file(path, roots):
            raise OSError  # the loader then neither reads nor writes bytecode
        return path_stats(each, path)

    def rewritten(each: Any, data: Any, path: str, *arguments: Any, **keywords: Any) -> Any:
        file = users_file(str(path), roots)
        if file:
            data = ast.parse(data, path)
            rewrite(data, path, file)
        return source_to_code(each, data, path, *arguments, **keywords)

    loader.path_stats, loader.source_to_code = no_bytecode, rewritten
