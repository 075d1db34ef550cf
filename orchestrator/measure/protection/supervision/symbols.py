"""Tells from the names in a native library whether it could make a connection.

A library holds the name of every function that it calls in another. A linker may store a name as
the end of a longer one, so ends are matched. Other text can only make it seem able to connect.
"""

import mmap
from functools import cache
from pathlib import Path

_SENDING = ("connect", "connectx", "sendto", "sendmsg", "sendmmsg")
# These start a program, which may connect, or belong to a system's own client.
_OTHER_WAYS = (
    *("system", "popen", "execl", "execlp", "execv", "execve", "execvp"),
    *("posix_spawn", "posix_spawnp", "_gfortran_system_sub", "_gfortran_execute_command_line_i4"),
    *("curl_easy_init", "BIO_new_connect", "nw_connection_create", "OBJC_CLASS_$_NSURLSession"),
    "ffi_call",  # cffi calls whatever it is told to
)
_SYSTEM_OF_MACOS = ("/usr/lib/", "/System/")  # its libraries are no files


def can_function_connect(name: str) -> bool:
    return name in _SENDING or name in _OTHER_WAYS


@cache
def can_library_connect(path: str) -> bool:
    """Returns whether a library may call a function that connects. An unreadable one may."""
    if Path(path).name.startswith("libgfortran"):  # its callers name its ways of starting programs
        return False
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:

            def holds(text: str) -> bool:
                return data.find(f"{text}\0".encode()) >= 0

            if holds("socket") and any(map(holds, _SENDING)):
                return True
            # Mach-O puts an underscore before each name. Many a sentence ends in "system".
            return any(holds(f"\0{start}{name}") for name in _OTHER_WAYS for start in ("", "_"))
    except (OSError, ValueError):
        return not path.startswith(_SYSTEM_OF_MACOS)
