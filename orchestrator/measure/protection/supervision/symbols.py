"""Tells from the functions that a native library imports whether it could connect, or write."""

import os
import re
from functools import cache
from pathlib import Path

from orchestrator.model.sample import Permission

EVERYTHING: frozenset[Permission] = frozenset({"network", "writes"})

# These start a program, or call whatever they are told to, as cffi does.
_ANYTHING = (
    r"system|popen|exec[lv]p?e?|posix_spawnp?|ffi_call"
    r"|gfortran_(system_sub|execute_command_line\w*)"
)
# The later names of each belong to libraries that macOS has built in, which cannot be read.
_FUNCTIONS: dict[Permission, str] = {
    "network": r"connectx?|sendto|sendm?msg"
    r"|curl_easy_init|BIO_new_connect|nw_connection_create|OBJC_CLASS_\$_NSURLSession",
    # A name does not tell whether a file is opened to read or to write.
    "writes": r"(f|fre|shm_)?open(at)?(64)?(_2)?|creat(64)?|truncate(64)?|remove|rmdir"
    r"|unlink(at)?|rename(at2?)?|gfortran_st_open|Z\w*(basic_(filebuf|o?fstream)|filesystem)\w*"
    r"|gzopen(64)?|sqlite3_open\w*",
}
# These act only when another library tells them to, by one of the functions above.
_RUNTIMES = ("libgfortran", "libstdc++", "libz.", "libz-")
_SYSTEM_OF_MACOS = ("/usr/lib/", "/System/")  # its libraries are no files


def needs_of_function(name: str) -> frozenset[Permission]:
    """Returns what the user would have to allow before a native function is called.

    Mach-O puts an underscore before a name, and may put a variant after it.
    """
    return frozenset(
        need
        for need, functions in _FUNCTIONS.items()
        if re.fullmatch(rf"_*({_ANYTHING}|{functions})(\$\w+)*", name)
    )


@cache
def needs_of_library(path: str) -> frozenset[Permission]:
    """Returns what the user would have to allow for a library. An unreadable one needs all."""
    import lief  # only the systems without a guard need it

    if Path(path).name.startswith(_RUNTIMES):
        return frozenset()
    if not os.path.isfile(path):
        return frozenset() if path.startswith(_SYSTEM_OF_MACOS) else EVERYTHING
    library = lief.parse(path)
    if not isinstance(library, lief.ELF.Binary | lief.MachO.Binary):
        return EVERYTHING
    names = [str(symbol.name) for symbol in library.imported_symbols]
    return frozenset(need for name in names for need in needs_of_function(name))
