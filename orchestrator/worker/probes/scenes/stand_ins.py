"""Writes code to stand for a table, a Keras model or a dataset that came from the user's files."""

import inspect
import sys
import types
from typing import TYPE_CHECKING, Any, Dict, List, Optional

if TYPE_CHECKING:
    from .recipe import Recipe

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_MOST_ROWS = 200_000
_MOST_BATCHES = 50
_BATCHES_OF_A_GENERATOR = 1000


def is_table(path: str) -> bool:
    return "pandas" in sys.modules and "*" not in path and path[-4:].lower() in _SEPARATORS


def table(recipe: "Recipe", path: str, new_path: str) -> Optional[str]:
    """Returns a statement that writes a file like the one at `path`, or None if that is gone."""
    separator = _SEPARATORS[path[-4:].lower()]
    try:
        frame = sys.modules["pandas"].read_csv(path, sep=separator, nrows=_MOST_ROWS)
    except (OSError, ValueError):
        return None
    option = "" if separator == "," else f", sep={separator!r}"
    return f"{recipe.code(frame)}.to_csv({new_path!r}, index=False{option})"


def exists_for(value: Any) -> bool:
    if _is_dataset(value):
        specs = sys.modules["tensorflow"].nest.flatten(value.element_spec)
        # Text is a file's name or a record, which the next step would have to parse.
        return all(getattr(spec, "dtype", "string") != "string" for spec in specs)
    return _is_a(value, "Functional", "Sequential", "Network", "Sequence", "PyDataset")


def stand_in(recipe: "Recipe", value: Any) -> Optional[str]:
    """Returns code for something like `value`, without its history, or None if there is none."""
    if isinstance(value, types.GeneratorType) and recipe.may_consume:
        return f"({recipe.code(next(value))} for _ in range({_BATCHES_OF_A_GENERATOR}))"
    if not exists_for(value):
        return None
    if _is_a(value, "Functional", "Sequential", "Network"):
        return _model(recipe, value)
    tf = recipe.imported("tensorflow")
    if _is_dataset(value):
        first, count = (
            next(iter(value)),
            int(sys.modules["tensorflow"].data.experimental.cardinality(value)),
        )
    else:
        first, count = value[0], len(value)
    count = count if 0 < count < _MOST_BATCHES else _MOST_BATCHES
    return f"{tf}.data.Dataset.from_tensors({recipe.code(first)}).repeat({count})"


def seeded_weights(recipe: "Recipe", model: str) -> str:
    """Returns a statement that gives a model the same weights in every version.

    Vectors are drawn around 1, since some are variances.
    """
    drawn = f"{recipe.rng()}.normal(int(w.ndim == 1), 0.3, w.shape)"
    return f"{model}.set_weights([{drawn} for w in {model}.get_weights()])"


def afterwards(recipe: "Recipe", value: Any, name: str) -> List[str]:
    """Returns the statements that complete the stand-in called `name`."""
    if not _is_a(value, "Functional", "Sequential", "Network"):
        return []
    found = [seeded_weights(recipe, name)]
    optimizer, loss = getattr(value, "optimizer", None), getattr(value, "loss", None)
    if optimizer is not None and loss is not None:
        loss = getattr(loss, "name", None) or getattr(loss, "__name__", loss)
        found.append(f"{name}.compile({type(optimizer).__name__.lower()!r}, {recipe.code(loss)})")
    return found


def _is_a(value: Any, *names: str) -> bool:
    bases = type(value).__mro__
    return any(base.__name__ in names and "keras" in base.__module__ for base in bases)


def _is_dataset(value: Any) -> bool:
    return any(base.__name__ == "DatasetV2" for base in type(value).__mro__)


def _keras(recipe: "Recipe") -> str:
    backend = getattr(sys.modules.get("keras.backend"), "backend", lambda: "tensorflow")()
    is_tensorflows = "tensorflow" in sys.modules and backend == "tensorflow"
    return recipe.imported("tensorflow:keras" if is_tensorflows else "keras")


def _model(recipe: "Recipe", model: Any) -> str:
    keras, layers = _keras(recipe), [e for e in model.layers if not _is_a(e, "InputLayer")]
    inputs = [_input(keras, tensor) for tensor in model.inputs]
    if _is_a(model, "Sequential"):
        return f"{keras}.Sequential([{', '.join([*inputs, *(_layer(recipe, e) for e in layers)])}])"
    names: Dict[int, str] = {id(t): recipe.let(code, "x") for t, code in zip(model.inputs, inputs)}

    def listed(tensors: Any) -> str:
        codes = [names[id(each)] for each in _flat(tensors)]
        return f"[{', '.join(codes)}]" if codes[1:] else codes[0]

    for layer in layers:
        for node in layer._inbound_nodes:
            if _flat(node.input_tensors) and all(id(t) in names for t in _flat(node.input_tensors)):
                name = recipe.let(f"{_layer(recipe, layer)}({listed(node.input_tensors)})", "x")
                outputs = _flat(node.output_tensors)
                for number, tensor in enumerate(outputs):
                    names[id(tensor)] = f"{name}[{number}]" if outputs[1:] else name
    return f"{keras}.Model({listed(model.inputs)}, {listed(model.outputs)})"


def _flat(tensors: Any) -> List[Any]:
    return list(tensors) if isinstance(tensors, (list, tuple)) else [tensors]


def _input(keras: str, tensor: Any) -> str:
    dtype = getattr(tensor.dtype, "name", tensor.dtype)
    option = "" if dtype == "float32" else f", dtype={dtype!r}"
    return f"{keras}.Input({tuple(getattr(n, 'value', n) for n in tensor.shape[1:])}{option})"


def _layer(recipe: "Recipe", layer: Any) -> str:
    """Returns code for a layer, with the parts of its configuration that are not the default."""
    if _is_a(layer, "Functional", "Sequential", "Network"):
        return _model(recipe, layer)
    kind = type(layer)
    is_own = recipe.history.kinds.is_users_code(kind)
    callee = recipe.code(kind) if is_own else f"{_keras(recipe)}.layers.{kind.__name__}"
    config, arguments = layer.get_config(), []
    for name, parameter in inspect.signature(kind.__init__).parameters.items():
        value = config.get(name, parameter.default)
        if name == "layer":
            inner = getattr(layer, "forward_layer", None) or layer.layer
            arguments.append(_layer(recipe, inner))
        elif name not in ("name", "dtype") and not isinstance(value, dict):
            is_default = value == parameter.default or (name, value) in _USUAL
            arguments += [] if is_default else [f"{name}={recipe.code(value)}"]
    return f"{callee}({', '.join(arguments)})"


# What a configuration says for an argument whose default is None.
_USUAL = [("activation", "linear"), ("data_format", "channels_last")]
