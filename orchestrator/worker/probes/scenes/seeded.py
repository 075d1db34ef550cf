"""Writes code that makes seeded data like a given list, array or frame.

The data has the same size and type, and about the same range, sparsity, order and number of
distinct values. No value of the original is copied.
"""

import re
import sys
from typing import TYPE_CHECKING, Any, List, Sequence

from .kinds import package_of_data

if TYPE_CHECKING:
    from .recipe import Recipe

_SAMPLE = 100_000  # elements that are looked at
_FEW = 4  # axes of an array, and columns that each have a meaning
_MANY_COLUMNS = 12
_MOST_COLUMNS = 60
_SPARSE = 0.3  # of the elements are zero
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def rough(number: float) -> str:
    """Returns code for a number with only its first digit."""
    return repr(float(f"{number:.0e}"))


def _at_most(number: int) -> int:
    """Returns a round number that is no further from zero, so that an index stays in its range."""
    unit: int = 10 ** (len(str(abs(number))) - 1)
    return int(number / unit) * unit


def sequence(recipe: "Recipe", values: Sequence[Any]) -> str:
    """Returns a list comprehension for something like `values`."""
    code = f"[{element(recipe, values)} for i in range({len(values)})]"
    first = list(values[:1000])
    is_text = all(type(each) is str for each in first)
    return f"sorted({code})" if is_text and len(set(first)) > 2 and first == sorted(first) else code


def element(recipe: "Recipe", values: Sequence[Any]) -> str:
    """Returns code for the `i`th element of a sequence like `values`."""
    sample = [each for each in values[:_SAMPLE] if each is not None]
    first = sample[0] if sample else None
    sample = [each for each in sample if type(each) is type(first)]
    if isinstance(first, bool):
        return "i % 2 == 0"
    if isinstance(first, int):
        low, span = _at_most(min(sample)), _at_most(max(sample) - min(sample) + 1)
        code = "i" if len(set(sample)) == len(sample) else f"i % {span}"
        return f"{low} + {code}" if low else code
    if isinstance(first, float):
        known = [each for each in sample if abs(each) < float("inf")] or [0.0]
        return f"{recipe.draw()}.uniform({rough(min(known))}, {rough(max(known))})"
    if isinstance(first, (str, bytes)):
        return _text(recipe, [e if isinstance(e, str) else e.decode("latin-1") for e in sample])
    if type(first) is dict and all(each.keys() == first.keys() for each in sample[:100]):
        columns = ((key, [each.get(key) for each in sample]) for key in first)
        return "{" + ", ".join(f"{recipe.code(k)}: {element(recipe, c)}" for k, c in columns) + "}"
    if type(first) is tuple and len(first) <= _MANY_COLUMNS:
        return "(" + "".join(f"{element(recipe, column)}, " for column in zip(*sample)) + ")"
    if type(first) is list and first and isinstance(first[0], (int, float, str)):
        inner = [part for each in sample[:1000] for part in each]
        return f"[{element(recipe, inner)} for i in range({len(inner) // len(sample[:1000])})]"
    return recipe.code(first)


def _text(recipe: "Recipe", texts: List[str]) -> str:
    distinct = len(set(texts))
    number = "i" if distinct == len(texts) else f"(i % {_at_most(distinct)})"
    if _DATE.match(texts[0]):
        dates, unit = recipe.imported("datetime"), "minutes" if texts[0][10:] else "days"
        start = f"{dates}.{'datetime' if texts[0][10:] else 'date'}(2000, 1, 1)"
        return f"str({start} + {dates}.timedelta({unit}={number}))"
    if _NUMBER.fullmatch(texts[0]):
        return f"str({number})"
    words = [word for text in texts[:5000] for word in text.split()]
    length = len(words) // len(texts[:5000])
    if length <= 2:
        return f'"w%d" % {number}'
    word = f'"w%d" % {recipe.draw()}.randrange({_at_most(len(set(words)))})'
    return f'" ".join({word} for _ in range({_at_most(length)}))'


def data(recipe: "Recipe", value: Any) -> str:
    """Returns code for something like an array, a tensor, a frame or a sparse matrix."""
    package = package_of_data(type(value))
    if package == "pandas":
        return _of_pandas(recipe, value)
    if package == "scipy":
        density = rough(value.nnz / max(value.shape[0] * value.shape[1], 1))
        made = f"{recipe.imported('scipy:sparse')}.random"
        rows, columns = value.shape
        return f"{made}({rows}, {columns}, {density}, {value.format!r}, random_state=0)"
    numpy = sys.modules["numpy"]
    if package == "torch":
        code = array(recipe, value.detach().cpu().numpy())
        return f"{recipe.imported('torch')}.as_tensor({code})"
    code = array(recipe, numpy.asarray(value))
    if package == "tensorflow":
        return f"{recipe.imported('tensorflow')}.constant({code})"
    return code if package == "numpy" else f"{recipe.imported('jax.numpy')}.asarray({code})"


def array(recipe: "Recipe", value: Any) -> str:
    np, shape, dtype = recipe.imported("numpy"), _shape(value), value.dtype
    sample = value.flat[:: max(value.size // _SAMPLE, 1) | 1]
    if dtype.kind in "OUS" and value.size:
        code = f"{np}.array({sequence(recipe, value.ravel().tolist())})"
        code += ".astype(object)" if dtype.kind == "O" else ""
        return code if value.ndim == 1 else f"{code}.reshape({shape})"
    if dtype.kind in "Mm":
        code = f"{np}.arange({value.size}).astype({dtype.name!r})"
        return code if value.ndim == 1 else f"{code}.reshape({shape})"
    if dtype.kind not in "biufc" or not sample.any():
        return f"{np}.zeros({shape}, {dtype.name!r})"
    if not value.ndim:
        number = rough(value.real) if dtype.kind in "fc" else int(value)
        return f"{np}.dtype({dtype.name!r}).type({number})"
    if dtype.kind == "b":
        return f"{recipe.rng()}.random_sample({shape}) < {rough(sample.mean())}"
    code, made = _numbers(recipe, value, sample.real)
    if made != dtype.name:
        code = f"{code}.astype({dtype.name!r})"
    return (
        f"{np}.asfortranarray({code})"
        if not value.flags.c_contiguous and value.flags.f_contiguous
        else code
    )


def _numbers(recipe: "Recipe", value: Any, sample: Any) -> Any:
    """Returns code for numbers like those of `value`, and the name of the dtype that it gives."""
    numpy, np, shape = sys.modules["numpy"], recipe.imported("numpy"), _shape(value)
    known = sample[numpy.isfinite(sample)].astype("float64")
    if not known.size:
        return f"{np}.full({shape}, {np}.nan)", "float64"
    low, high, made = known.min(), known.max(), "float64"
    is_sorted = value.ndim == 1 and known.size > _FEW and (known[1:] >= known[:-1]).all()
    is_whole = (known == known.round()).all() and (value.dtype.kind in "iu" or high - low < 1000)
    if value.dtype.kind in "iu" and value.size <= _FEW and abs(known).max() <= _FEW:  # axes
        return f"{np}.array({value.tolist()})", "int64"
    if low == high:
        return f"{np}.full({shape}, {rough(low)})", made
    if is_whole and is_sorted and (known[1:] > known[:-1]).all():
        return f"{np}.arange({shape})", "int64"
    if value.dtype.kind in "iu" and value.ndim == 2 and 1 < value.shape[1] <= _FEW:
        ends = [_at_most(int(each) + 1) for each in value.max(axis=0)]  # as in a list of indexes
        return f"({recipe.rng()}.random_sample({shape}) * {ends})", made
    if is_whole:
        ends = [_at_most(int(low)), _at_most(int(high) + 1)]
        ends = ends if ends[1] > ends[0] + 1 else [0, max(_at_most(int(high - low) + 1), 2)]
        code, made = f"{recipe.rng()}.randint({ends[0]}, {ends[1]}, {shape})", "int64"
    elif low >= 0 and known.std() > (high - low) / 4:
        least = rough(low) if low > high / 10 else "0"
        code = f"{recipe.rng()}.uniform({least}, {rough(high)}, {shape})"
    elif low >= 0:
        mean = known[known > 0].mean()
        code = f"{recipe.rng()}.uniform({rough(mean / 2)}, {rough(mean * 1.5)}, {shape})"
    else:
        mean = rough(known.mean()) if abs(known.mean()) > known.std() / 4 else "0"
        code = f"{recipe.rng()}.normal({mean}, {rough(known.std())}, {shape})"
    zeros, gaps = (known == 0).mean(), 1 - known.size / sample.size
    if zeros > (max(_SPARSE, 1.5 / (high - low + 1)) if is_whole else _SPARSE):
        code = f"({code} * ({recipe.rng()}.random_sample({shape}) < {rough(1 - zeros)}))"
    if gaps:
        chosen = f"{recipe.rng()}.random_sample({shape}) < {rough(gaps)}"
        code, made = f"{np}.where({chosen}, {np}.nan, {code})", "float64"
    return f"{np}.sort({code})" if is_sorted else code, made


def _shape(value: Any) -> str:
    return str(value.shape[0] if value.ndim == 1 else tuple(value.shape))


def _of_pandas(recipe: "Recipe", value: Any) -> str:
    pandas, pd = sys.modules["pandas"], recipe.imported("pandas")
    if isinstance(value, pandas.Index):
        return _index(recipe, value)
    is_plain = value.index.equals(pandas.RangeIndex(len(value)))
    index = "" if is_plain else f", index={_index(recipe, value.index)}"
    if isinstance(value, pandas.Series):
        name = "" if value.name is None else f", name={recipe.code(value.name)}"
        return f"{pd}.Series({_column(recipe, value)}{index}{name})"
    dtypes, count = set(value.dtypes), value.shape[1]
    if count > _MANY_COLUMNS and len(dtypes) == 1 and dtypes.pop().kind in "biuf":
        if isinstance(value.columns[0], str):
            recipe.new_names.update((old, f"w{n}") for n, old in enumerate(value.columns))
            index += f', columns=["w%d" % i for i in range({count})]'
        return f"{pd}.DataFrame({array(recipe, value.values.copy())}{index})"
    names = value.columns[:_MOST_COLUMNS]
    columns = (
        f"{recipe.code(n)}: {_column(recipe, value.iloc[:, i])}" for i, n in enumerate(names)
    )
    return f"{pd}.DataFrame({{{', '.join(columns)}}}{index})"


def _column(recipe: "Recipe", values: Any) -> str:
    pd, dtype = recipe.imported("pandas"), values.dtype
    if dtype.kind == "M":
        zone = ", tz='UTC'" if getattr(dtype, "tz", None) else ""
        return f"{pd}.date_range('2000', periods={len(values)}, freq='min'{zone})"
    if isinstance(dtype, sys.modules["numpy"].dtype) and dtype.kind != "O":
        return array(recipe, values.values)
    code = sequence(recipe, values.tolist())
    # What text is stored as is each version's own choice.
    if dtype.name in ("object", "str"):
        return code
    return f"{pd}.array({code}, dtype={dtype.name!r})"


def _index(recipe: "Recipe", index: Any) -> str:
    pd = recipe.imported("pandas")
    if index.nlevels > 1:
        levels = (_index(recipe, index.get_level_values(n)) for n in range(index.nlevels))
        return f"{pd}.MultiIndex.from_arrays([{', '.join(levels)}])"
    name = "" if index.name is None else f", name={recipe.code(index.name)}"
    return f"{pd}.Index({_column(recipe, index)}{name})"
