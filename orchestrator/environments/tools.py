"""How uv and pip are called: with the user's index settings, and with none of their others."""

import os
import re
from pathlib import Path

from uv import find_uv_bin

from orchestrator.environments.index_settings import IndexSettings
from orchestrator.environments.variables import neutral_variables
from orchestrator.locations import cache_folder

# Others, such as UV_EXCLUDE_NEWER or PIP_TARGET, would change what is built, or where.
_KEPT = re.compile(
    r"UV_(HTTP_.*|CONCURRENT_.*|PYTHON_INSTALL_MIRROR|CREDENTIALS_DIR)"
    r"|PIP_(DEFAULT_TIMEOUT|TIMEOUT|RETRIES)"
)


def downloads_folder() -> Path:
    """Ours rather than uv's own cache: it holds hard links, and pruning must free the disk."""
    return cache_folder() / "downloads"


def uv_command(*arguments: str | Path) -> list[str | Path]:
    return [find_uv_bin(), "--no-config", "--no-progress", "--color=never", *arguments]


def installer_variables(settings: IndexSettings) -> dict[str, str]:
    """Indexes travel in variables, because any user can read a command line."""
    variables = {
        name: value
        for name, value in neutral_variables().items()
        if _KEPT.fullmatch(name) or not name.startswith(("UV_", "PIP_"))
    }
    indexes = settings.indexes
    ours = {
        "PATH": os.environ.get("PATH"),  # git, keyring or a compiler may be in the active one
        "PYTHONDONTWRITEBYTECODE": "1",
        "SSL_CERT_FILE": settings.certificates if _is_file(settings.certificates) else None,
        "SSL_CLIENT_CERT": settings.client_certificate,
        "HTTP_PROXY": settings.proxy,
        "HTTPS_PROXY": settings.proxy,
        "UV_CACHE_DIR": str(downloads_folder() / "uv"),
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_NO_WRAP": "1",
        "UV_INDEX": " ".join(indexes[:-1]),
        "UV_DEFAULT_INDEX": "".join(indexes[-1:]),
        "UV_INDEX_STRATEGY": settings.strategy,
        "UV_FIND_LINKS": ",".join(settings.find_links),
        "UV_INSECURE_HOST": " ".join(settings.trusted_hosts),
        "UV_KEYRING_PROVIDER": "subprocess" if settings.keyring else None,
        "UV_NATIVE_TLS": "1" if settings.system_certificates else None,
        "UV_OFFLINE": "1" if settings.offline else None,
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_CACHE_DIR": str(downloads_folder() / "pip"),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_NO_INPUT": "1",
        "PIP_NO_INDEX": "1" if settings.offline or not indexes else None,
        "PIP_INDEX_URL": "".join(indexes[:1]),
        "PIP_EXTRA_INDEX_URL": " ".join(indexes[1:]),
        "PIP_FIND_LINKS": " ".join(settings.find_links),
        "PIP_TRUSTED_HOST": " ".join(settings.trusted_hosts),
        "PIP_CERT": settings.certificates,
        "PIP_CLIENT_CERT": settings.client_certificate,
    }
    return variables | {name: value for name, value in ours.items() if value}


def _is_file(path: str | None) -> bool:
    return bool(path and os.path.isfile(path))
