"""Keeps the secrets in an index's URL out of logs and messages."""

import re

_USER_INFO = re.compile(r"(?<=://)[^/\s]+@")
_QUERY = re.compile(r"(https?://[^\s?#]+)\?[^\s`'\")]+")
# Anaconda, Cloudsmith and others put a token in the path.
_PATH_TOKEN = re.compile(r"(?<=/t/)[^/\s]+|(?<=cloudsmith\.io/)(?!public/|basic/)[^/\s]+")


def without_credentials(text: str) -> str:
    return _PATH_TOKEN.sub("****", _QUERY.sub(r"\1?****", _USER_INFO.sub("****@", text)))
