"""Keeps the secrets in an index's URL out of logs and messages."""

import re

_USER_INFO = re.compile(r"(?<=://)(?!git@)[^/\s]+@")
_QUERY = re.compile(r"(https?://[^\s?#]+)\?[^\s`'\")]+")
# Anaconda, Cloudsmith and others put a token in the path.
_PATH_TOKEN = re.compile(r"(https?://[^/\s]+(?:/t|(?<=cloudsmith\.io))/)[^/\s]{12,}")


MASK = "****"


def without_credentials(text: str) -> str:
    text = _QUERY.sub(rf"\1?{MASK}", _USER_INFO.sub(f"{MASK}@", text))
    return _PATH_TOKEN.sub(rf"\1{MASK}", text)
