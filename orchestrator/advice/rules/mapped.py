"""What the function given to `Dataset.map` does, judged by everything that it calls."""

import ast
import builtins
import re
from dataclasses import dataclass

from orchestrator.advice.guards import last_word
from orchestrator.advice.program import Program
from orchestrator.advice.values import (
    Attribute,
    Call,
    Collection,
    Computed,
    Free,
    Module,
    Parameter,
    SourceFunction,
    Value,
)

_RANDOM = re.compile(
    r"random|shuffle|dropout|augment|distort|noise|jitter|\brand[a-z]*\b|\brng\b|\.uniform$"
    r"|\.normal$|\.choice$|mix_?up|cutmix",
    re.IGNORECASE,
)
_COSTLY = re.compile(
    r"(decode_(image|jpe?g|png|gif|bmp|wav|csv|json_example|compressed|and_crop_jpeg)|read_file"
    r"|parse_(single_)?(sequence_)?example|parse_tensor|py_func(tion)?|numpy_function|stft"
    r"|mfccs_from\w+|resize(_\w+)?|regex_replace|tokenize\w*|imread|sleep|svd|eigh?|expm|cholesky"
    r"|linalg\.inv|r?fft[23]?d?|conv[123]d|Image\.open|(numpy|librosa)\.load)$"
)
# These take one element only, or give elements the equal shapes that batching needs.
_ONE_AT_A_TIME = re.compile(
    r"(decode_(?!csv|raw|base64)\w+|read_file|parse_tensor|parse_single_sequence_example|py_func"
    r"|py_function|numpy_function|VarLenFeature|FixedLenSequenceFeature|RaggedFeature|imread"
    r"|\w*(resize|crop|pad)\w*|cond|case|while_loop|(strings?[._]|unicode_)split|tokenize\w*"
    r"|set_shape|ensure_shape|boolean_mask|unique|Resizing|\w+Crop|TextVectorization"
    r"|\.size|\.shape|\.range)$"
)
# For a function whose source was not given, its name is all there is.
_ONE_AT_A_TIME_NAME = re.compile(
    r"image|img|jpe?g|png|load|read|crop|resize|pad|wav|audio|video|token|encode|path|file",
    re.IGNORECASE,
)
_TRANSPARENT = frozenset(
    {"tensorflow", "numpy", "math", "os", "re", "time", "functools", "collections", "cv2", "PIL"}
    | {"json", "io", "string", "scipy", "librosa", "tensorflow_io", "keras", "six", "absl"}
)
_CALLS_ITS_ARGUMENT = re.compile(
    r"py_func|py_function|numpy_function|cond|map_fn|map_structure|while_loop|partial"
)
_SHAPE_ONLY = re.compile(r"[sg]et_shape|merge_with|TensorShape")
_SELECTS_ONLY = (
    *(ast.Name, ast.Tuple, ast.List, ast.Dict, ast.Constant, ast.Subscript, ast.Load),
    *(ast.Return, ast.Expr, ast.Assign, ast.Store),
)


@dataclass(frozen=True)
class Mapped:
    """A summary of what the function given to `Dataset.map` does.

    `unseen` names the functions that it calls and that cannot be inspected, because they are
    neither in the checked files nor in a known library.
    """

    calls: tuple[str, ...]
    unseen: tuple[str, ...]
    only_selects: bool
    slices: bool
    ignores_input: bool
    picks_fields: bool

    @property
    def random(self) -> bool:
        return any(map(_RANDOM.search, (*self.calls, *self.unseen)))

    @property
    def deterministic(self) -> bool:
        return not (self.random or self.unseen)

    @property
    def costly_call(self) -> str | None:
        return next((name.rpartition(".")[2] for name in self.calls if _COSTLY.search(name)), None)

    @property
    def needs_single_elements(self) -> bool:
        """Returns whether the mapped function would go wrong if it were given a whole batch.

        A random draw counts, since the whole batch would share it.
        """
        return (
            self.random
            or self.slices
            or self.ignores_input
            or any(map(_ONE_AT_A_TIME.search, self.calls))
            or any(map(_ONE_AT_A_TIME_NAME.search, self.unseen))
        )


def inspect_map(program: Program, step: Call) -> Mapped:
    calls: list[str] = []
    unseen: list[str] = []
    functions: list[SourceFunction] = []

    def visit(value: Value, word: str) -> None:
        found = program.functions(value)
        functions.extend(function for function in found if function not in functions)
        if found:
            return
        names = program.names(value)
        calls.extend(names or [f".{word}"])
        for origin in program.origins(value):
            calls.extend(_layers(origin))
        if not _is_known(value, names, word):
            unseen.append(word)

    given = step.argument(0, "map_func")
    written = _written_function(step)
    visit(given or step, last_word(written) if written else "")
    if isinstance(given, Attribute) and not functions and not unseen and calls[0].startswith("."):
        unseen.append(given.name)
    selects = bool(functions) and all(map(_only_selects, functions))
    ignores, picks = any(map(_ignores_input, functions)), any(map(_picks_fields, functions))
    for function in functions:
        for call in function.calls:
            visit(call.callee, call.name)
            if _CALLS_ITS_ARGUMENT.fullmatch(call.name):
                for argument in (*call.args, *call.keywords.values()):
                    functions.extend(f for f in program.functions(argument) if f not in functions)
            if call.name in ("py_func", "py_function", "numpy_function") and call.args:
                visit(call.args[0], call.name)
            if call.name == "parse_single_example":
                calls += _ragged_features(call.function.module)
    return Mapped(
        tuple(calls), tuple(unseen), selects, any(map(_truncates, functions)), ignores, picks
    )


def _layers(value: Value) -> list[str]:
    """Returns the layers' names in a callable like `Sequential([Resizing(8, 8), RandomFlip()])`."""
    if isinstance(value, Call):
        return [value.name, *(name for part in value.args for name in _layers(part))]
    parts = value.parts if isinstance(value, Collection) else []
    return [name for part in parts for name in _layers(part)]


def _ragged_features(module: Module) -> list[str]:
    """Returns the variable-length feature types, such as `VarLenFeature`, that a file uses.

    The whole file is searched, because the features to parse are usually described outside the
    function given to `Dataset.map`.
    """
    names = (call.name for function in module.functions for call in function.calls)
    return [name for name in names if name in ("VarLenFeature", "FixedLenSequenceFeature")]


def _written_function(step: Call) -> ast.expr | None:
    if not isinstance(step.node, ast.Call):
        return None
    keywords = [keyword.value for keyword in step.node.keywords if keyword.arg == "map_func"]
    return next(iter((*step.node.args, *keywords)), None)


def _is_known(value: Value, names: list[str], word: str) -> bool:
    if names:
        return all(name.partition(".")[0] in _TRANSPARENT for name in names)
    if isinstance(value, Free):
        return hasattr(builtins, word)
    # A method of a tensor, an array or a container.
    return isinstance(value, Attribute) and (
        word in ("numpy", "set_shape", "get_shape", "as_list", "astype", "reshape", "convert")
        or word in ("resize", "read", "decode")
        or any(hasattr(kind, word) for kind in (dict, list, str))
    )


def _nodes(function: SourceFunction) -> list[ast.AST]:
    """Returns every syntax node in a function's body."""
    if isinstance(function.node, ast.Lambda):
        return list(ast.walk(function.node.body))
    body = function.node.body if isinstance(function.node, ast.FunctionDef) else []
    return [node for statement in body for node in ast.walk(statement)]


def _only_selects(function: SourceFunction) -> bool:
    """Returns whether a function only picks parts of its input.

    An example is `lambda image, label: image`.
    """
    parameters = [value for value in function.names.values() if isinstance(value, Parameter)]
    returned = [
        part
        for value in function.returns
        for part in (value.parts if isinstance(value, Collection) else [value])
    ]
    if function.calls:
        # Shapes are set while tracing; nothing is left to run.
        return all(_SHAPE_ONLY.fullmatch(call.name) for call in function.calls) and not any(
            isinstance(value, Computed) for value in returned
        )
    if returned in (parameters, []):
        return False
    return all(isinstance(node, _SELECTS_ONLY) for node in _nodes(function))


def _ignores_input(function: SourceFunction) -> bool:
    """Returns whether a lambda uses none of its parameters, so its result would not be batched."""
    given = {value.name for value in function.names.values() if isinstance(value, Parameter)}
    used = {node.id for node in _nodes(function) if isinstance(node, ast.Name)}
    return isinstance(function.node, ast.Lambda) and bool(given) and not given & used


def _picks_fields(function: SourceFunction) -> bool:
    return any(
        isinstance(node, ast.Subscript)
        and isinstance(node.slice, ast.Constant)
        and isinstance(node.slice.value, str)
        for node in _nodes(function)
    )


def _truncates(function: SourceFunction) -> bool:
    """Returns whether a function slices as in `tokens[:limit]`, which gives elements one length."""
    return any(
        isinstance(node, ast.Slice) and isinstance(node.upper, ast.Name | ast.Attribute)
        for node in _nodes(function)
    )
