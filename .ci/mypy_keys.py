"""A mypy plugin that refuses `get` of a key that a TypedDict does not declare.

mypy itself allows that, so a misspelt optional key of `worker/protocol.py` would read as absent.
It also allows `"key" in message`, and discards a plugin's errors there, so the code uses `get`.
"""

from collections.abc import Callable

from mypy.nodes import StrExpr
from mypy.plugin import MethodContext, Plugin
from mypy.plugins.default import typed_dict_get_callback
from mypy.types import Type, TypedDictType


class DeclaredKeys(Plugin):
    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        return _checked_get if fullname == "typing.Mapping.get" else None


def _checked_get(call: MethodContext) -> Type:
    if isinstance(call.type, TypedDictType):
        for key in call.args[0]:
            if isinstance(key, StrExpr) and key.value not in call.type.items:
                call.api.fail(f'The TypedDict has no key "{key.value}"', key)
    return typed_dict_get_callback(call)


def plugin(version: str) -> type[Plugin]:
    return DeclaredKeys
