"""The names of well-known public packages, such as numpy.

Asking the public index for one of these reveals nothing. So these packages count as public without
any evidence of where they came from.
"""

import functools
import re

from orchestrator.locations import NAMED_ENVIRONMENTS

_POPULAR = """
    accelerate aiohttp annotated-types anyio atomicwrites attrs beautifulsoup4 boto3 botocore cffi
    click cloudpickle colorama contourpy coverage cryptography cycler cython dask datasets decorator
    dill distributed django exceptiongroup fastapi filelock flask flax fonttools fsspec httpcore
    httpx huggingface-hub hypothesis imageio importlib-metadata importlib-resources iniconfig
    intel-tensorflow ipykernel ipython itsdangerous jax jaxlib jinja2 joblib jsonschema
    keras-nightly kiwisolver lightgbm llvmlite lxml matplotlib more-itertools mpmath networkx nltk
    numba numexpr onnx onnxruntime opencv-python opencv-python-headless openpyxl optax pandas
    pathlib2 patsy pillow pip platformdirs plotly pluggy polars psutil psycopg2 psycopg2-binary py
    pyarrow pycparser pydantic pydantic-core pygments pyparsing pytest pytest-benchmark pytest-cov
    pytest-xdist python-dateutil pytz pyyaml redis regex safetensors scikit-image scikit-learn scipy
    seaborn sentencepiece setuptools shapely spacy sqlalchemy starlette statsmodels sympy tensorflow
    tensorflow-aarch64 tensorflow-addons tensorflow-cpu tensorflow-cpu-aws tensorflow-datasets
    tensorflow-gpu tensorflow-hub tensorflow-intel tensorflow-macos tensorflow-probability
    tensorflow-rocm tensorflow-text tf-keras tf-nightly tf-nightly-cpu tf-nightly-gpu threadpoolctl
    tokenizers toml tomli toolz torch torchaudio torchvision tornado tqdm traitlets transformers
    tzdata uvicorn wcwidth wheel xarray xgboost zipp
"""


def is_well_known(package: str) -> bool:
    return package in _names()


@functools.cache
def _names() -> frozenset[str]:
    locks = "\n".join(path.read_text("utf-8") for path in NAMED_ENVIRONMENTS.glob("*.lock"))
    return frozenset([*_POPULAR.split(), *re.findall(r"(?m)^([\w.-]+)==", locks)])
