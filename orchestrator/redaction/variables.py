"""Says which environment variables may be shown with their values."""

import re
from collections.abc import Iterable, Iterator, Mapping

from orchestrator.redaction import secrets
from orchestrator.redaction.masking import MASK
from orchestrator.redaction.secrets import LONG_SECRET, Secret

# Terraform, Azure Pipelines and others use `TF_` too, so TensorFlow's own are listed by family.
_TUNING = re.compile(
    r"TF_(ENABLED?|DISABLE|USE|FORCE|NUM|CPP|CPU|GPU|CUDA|CUDNN|CUBLAS|ROCM|TRT|XLA|MLIR|MKL|ONEDNN"
    r"|SET_ONEDNN|EAGER|DETERMINISTIC|AUTO_MIXED_PRECISION|AUTOTUNE|RUN_HANDLER|RUN_EAGER|FUNCTION"
    r"|DATA_EXPERIMENT|CONV2D|FP16|MATMUL|OVERRIDE_GLOBAL|PER_DEVICE|JITRT|PFLR|GRPC_WORKER)_\w+"
    r"|TF_(SYNC_ON_FINISH|GRAPH_CACHING|TABLE_INDEX_CACHE_SIZE_IN_MB|KERAS)|TF2_BEHAVIOR"
    r"|(XLA|OMP|GOMP|KMP|MKL|MKLDNN|ONEDNN|DNNL|OPENBLAS|NUMEXPR|NPY|MALLOC)_\w+"
    r"|CUDA_VISIBLE_DEVICES|KERAS_BACKEND|PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"
    r"|PYTHON(HASHSEED|MALLOC|OPTIMIZE|_GIL|_JIT)",
    re.IGNORECASE,
)
# TF_CONFIG names a cluster's hosts, and the other prefixes hold Terraform's private values.
_SECRET_VARIABLE = re.compile(
    r"TOKEN(?!IZ)|SECRET|PASSW|CREDENTIAL|(^|_)(API)?(KEY|AUTH|PASS)($|_)|^TF_CONFIG$"
    r"|^TF_(VAR_|CLI_ARGS|CLOUD_|HTTP_)",
    re.IGNORECASE,
)
# A value like this says nothing about anyone, and a rerun needs it.
_SWITCH = re.compile(r"(?i)\d{0,3}|true|false|yes|no|on|off")
NUMBER = re.compile(r"[\d.,e+-]+")


def is_tuning(variable: str) -> bool:
    """Returns whether an environment variable is known to tune performance.

    Such a variable is published even if it was only inherited from the user's shell.
    """
    return bool(_TUNING.fullmatch(variable)) and not _SECRET_VARIABLE.search(variable)


def may_tune(variable: str) -> bool:
    """Returns whether an environment variable tunes performance or is an unknown `TF_` one."""
    is_unlisted = variable.upper().startswith("TF_") and not _SECRET_VARIABLE.search(variable)
    return is_unlisted or is_tuning(variable)


def is_shown(name: str, value: str) -> bool:
    """Returns whether the value of an environment variable that a side sets may be published."""
    if secrets.is_secret(name, value) or _SECRET_VARIABLE.search(name):
        return False
    return may_tune(name) or bool(_SWITCH.fullmatch(value))


def side_secrets(variables: Iterable[tuple[str, str]]) -> Iterator[Secret]:
    """Yields the secrets among a side's environment variables.

    A long value that may not be published counts as a secret, so that it is hidden everywhere.
    """
    for name, value in variables:
        yield from secrets.in_variables([(name, value)])
        if len(value) >= LONG_SECRET and not (
            is_shown(name, value) or NUMBER.fullmatch(value) or MASK.search(value)
        ):
            yield Secret(name, value)


def inherited_secrets(environ: Mapping[str, str]) -> Iterator[Secret]:
    variables = sorted(environ.items())
    yield from secrets.in_variables(variables)
    yield from side_secrets(item for item in variables if _SECRET_VARIABLE.search(item[0]))
