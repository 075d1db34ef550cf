"""Remedies for the failures that an upgrade commonly brings."""

import re
from collections.abc import Sequence
from pathlib import Path

from orchestrator.analysis.intervals import MAX_ROUNDS
from orchestrator.measure.local_modules import local_module
from orchestrator.measure.protection.supervision.refusals import Refusal
from orchestrator.model.run import Settings
from orchestrator.phrases import allowing

_DISTRIBUTIONS = {
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "pkg_resources": "'setuptools<80'",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "tensorflow": "tensorflow-cpu",
    "yaml": "pyyaml",
}
_TENSORFLOW_1 = re.compile(
    r"AttributeError: module '(tensorflow|tensorflow[\w.]*\.v2[\w.]*)' has no attribute"
    r"|not (compatible with|supported when) eager execution|The Session graph is empty"
)
_NO_MODULE = re.compile(r"(?:The command [^:]*: )?ModuleNotFoundError: No module named '(\w+)'")
_NO_GPU = re.compile(r"(?i)no CUDA(-capable device| GPUs)|explicitly assigned to /device:GPU")
REFUSED_WRITE = re.compile(
    r"(?i)read-only file system|readonly database|unable to open database file"
    r"|permission denied|value too large for defined data type|invalid cross-device link"
)
# What a version says of a saved model that it cannot load, and the way round.
_MODELS = {
    r"Could not (locate|deserialize) (class|function)|Error when deserializing class|Unknown layer"
    r"|Unknown activation|Unrecognized keyword arguments|could not be deserialized properly": "If "
    "the workload is a saved model with layers of your own, pass --import MODULE. If Keras 2 saved "
    'the model, add "tf-keras env:TF_USE_LEGACY_KERAS=1" to this side. If a later Keras did, '
    "export a SavedModel there with model.export, and compare that.",
    r"file signature not found|bad marshal data|deserialization of a .?Lambda": "This "
    "version cannot read the model's file. Export a SavedModel where the model was saved, and "
    "compare that.",
    r"No model (config )?found in": "The file holds only weights. Save the whole model with "
    "model.save.",
    r"Didn't find op for builtin opcode": "The model needs an op that this version lacks. Convert "
    "it with the older version.",
    r"Op type not registered": "If a package provides that op, name it, as in --import "
    "tensorflow_text for a saved model. If the op is TensorFlow's own, save the model with the "
    "older version.",
}


def repeats_of_a_program() -> str:
    return (
        f"about 2 to 8 times in each environment ({MAX_ROUNDS} rounds at most, if "
        "the verdict stays open)"
    )


def with_refusal(reason: str, refusal: Refusal, is_benchmark: bool) -> str:
    """Returns the reason for a failure, followed by what was refused and advice."""
    often = ", and calls each benchmark many times in every one" if is_benchmark else ""
    download = "A download is best done once beforehand. " if refusal.outcome == "refused" else ""
    return (
        f"{reason.rstrip('.')}. {refusal.account()} "
        f"{download}If repeats are harmless, pass {allowing(refusal.needs)}: "
        f"a comparison executes the workload {repeats_of_a_program()}{often}. "
        "A search makes many comparisons."
    )


def with_hint(reason: str, settings: Settings, homes: Sequence[Path] = ()) -> str:
    """Returns a failure's reason with its usual remedy, if one is known.

    `homes` are the folders of the user's projects.
    """
    if "'contrib'" in reason or "tensorflow.contrib" in reason:
        hint = "tf.contrib does not exist in TensorFlow 2, not even in compat.v1: port that line."
    elif _TENSORFLOW_1.search(reason) and not settings.compat_v1:
        hint = "If this is TensorFlow 1 code, pass --compat-v1."
    elif _NO_GPU.search(reason) and settings.device == "cpu":
        hint = "--device cpu hides the GPUs. Pass --device gpu."
    elif _NO_GPU.search(reason) and settings.device == "auto":
        hint = "Pass --device gpu to learn why no GPU was found."
    elif missing := _NO_MODULE.match(reason):
        hint = _for_missing_module(missing[1], homes)
    elif of_model := [way for sign, way in _MODELS.items() if re.search(sign, reason)]:
        hint = of_model[0]
    elif reason.startswith("EOFError: EOF when reading a line"):
        hint = "It reads standard input, which is empty here: take the value as an argument."
    elif REFUSED_WRITE.search(reason) and not settings.allow_writes:
        hint = (
            "verdiff refuses a write that it cannot keep from your files. Write below the "
            "current folder or TMPDIR, or pass --allow-writes to let it through."
        )
    else:
        return reason
    return f"{reason.rstrip('.')}. {hint}"


def _for_missing_module(name: str, homes: Sequence[Path]) -> str:
    # A package of the same name as the user's own module would be a stranger's code.
    if own := local_module(name, homes):
        return (
            f"Your project has {own}, which is not on Python's path there. Work in its folder, "
            "add that folder to the path, or install your project in every environment."
        )
    package = _DISTRIBUTIONS.get(name, name.replace("_", "-"))
    return f"If it is a package, add it to every side with --with {package}."
