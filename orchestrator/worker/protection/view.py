"""A private view of the files: the same paths, but what is written is thrown away.

Each chosen folder gets an overlay, whose layer takes the writes. Everything else is read-only.
"""

import contextlib
import ctypes
import errno
import os
import stat
import struct
import sys
from typing import Any, Callable, Dict, List

from .. import origins
from ..protocol import Overlay, ViewPlan
from . import isolation

_MS_BIND = 0x1000
_MS_REC = 0x4000
_MS_SLAVE = 0x80000
_SYS_MOUNT_SETATTR = 442
_MOUNT_ATTR_RDONLY = 1
_AT_FDCWD = -100
_AT_RECURSIVE = 0x8000

_layers: Dict[str, str] = {}  # this process's, by the folder that each covers


def enter(plan: ViewPlan, folder: str) -> List[str]:
    """Moves this process into a private view of the files, and returns the overlaid folders.

    Writes to those folders go to layers that are kept in `folder`. Raises OSError if the system
    allows no view. The process may then be left with only a part of the view set up.
    """
    working_folder = os.getcwd()
    isolation.unshare(isolation.CLONE_NEWNS)
    _mount("none", "/", "", _MS_REC | _MS_SLAVE)
    _layers.clear()
    os.makedirs(folder)
    with contextlib.ExitStack() as stack:
        # Layers will cover these paths, and a mount's options cannot hold every character.
        def held(path: str) -> str:
            descriptor = os.open(path, isolation.O_PATH)
            stack.callback(os.close, descriptor)
            return f"/proc/self/fd/{descriptor}"

        libraries = {path: held(path) for path in _libraries(plan["shared"])}
        shared = {path: held(path) for path in plan["shared"] if os.path.exists(path)}
        sockets = {}
        for path in plan["sockets"]:
            with contextlib.suppress(OSError):  # servers come and go
                sockets[path] = held(path)
        store = held(folder)
        for number, overlay in enumerate(plan["overlays"]):
            with contextlib.suppress(OSError):  # it is left read-only
                _overlay(overlay, held(overlay["folder"]), f"{store}/{number}")
                _layers[overlay["folder"]] = f"{folder}/{number}/upper"
        for path, original in [*libraries.items(), *shared.items()]:
            _mount(original, path, "", _MS_BIND | _MS_REC)
        for path, original in sockets.items():
            with contextlib.suppress(OSError):
                _mount(original, path, "", _MS_BIND)
    _set_read_only("/", True, _AT_RECURSIVE)
    for path in ["/proc", *_layers, *shared]:
        with contextlib.suppress(OSError):  # it was read-only from the start
            _set_read_only(path, False)
    for path in plan["copies"]:
        with contextlib.suppress(OSError):  # opening it to write copies it into its layer
            os.close(os.open(path, os.O_WRONLY))
    os.chdir(working_folder)
    return list(_layers)


def _libraries(shared: List[str]) -> List[str]:
    """Returns the libraries' folders, which stay read-only: an import through a layer is slower."""
    folders = [os.path.dirname(os.__file__)]
    folders += [p for p in sys.path if origins.home_of(p + "/") == (p, origins.LIBRARY)]
    real = {os.path.realpath(folder) for folder in folders if os.path.isdir(folder)}
    inside = tuple(os.path.join(path, "") for path in shared)
    return sorted(path for path in real if not os.path.join(path, "").startswith(inside))


def _overlay(overlay: Overlay, lower: str, layer: str) -> None:
    folder = overlay["folder"]
    os.mkdir(layer)
    if overlay["in_memory"]:
        _mount("tmpfs", layer, "tmpfs", 0)
    os.mkdir(layer + "/work")
    # The kernel cannot copy a folder of another owner into the layer, nor then what is below it.
    for inner in [".", *overlay["foreign"]]:
        made = os.path.normpath(os.path.join(layer, "upper", inner))
        os.mkdir(made)
        os.chmod(made, stat.S_IMODE(os.stat(os.path.join(folder, inner)).st_mode) | stat.S_IRWXU)
    options = f"lowerdir={lower},upperdir={layer}/upper,workdir={layer}/work,index=off"
    # Unmounting a layer that honours fsync flushes its whole disk.
    options += "" if overlay["durable"] else ",volatile"
    options += ",userxattr" if isolation.in_user_namespace() else ",redirect_dir=on"
    _mount("overlay", folder, "overlay", 0, options)


def _mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    names = map(os.fsencode, (source, target, kind))
    isolation.call("mount", *names, ctypes.c_ulong(flags), options.encode())


def _set_read_only(path: str, read_only: bool, flags: int = 0) -> None:
    change = (_MOUNT_ATTR_RDONLY, 0) if read_only else (0, _MOUNT_ATTR_RDONLY)
    attributes = struct.pack("4Q", *change, 0, 0)
    isolation.system_call(
        _SYS_MOUNT_SETATTR, _AT_FDCWD, os.fsencode(path), flags, attributes, len(attributes)
    )


def keep(store: str) -> None:
    """Copies the files written in this private view to `store`, for `restore` in other views."""
    import shutil

    for folder, layer in _layers.items():
        _rebuild(layer, store + folder, lambda _, kept: shutil.copy2(kept[len(store) :], kept))


def restore(store: str) -> None:
    _rebuild(store, "/", os.symlink)


def _rebuild(source: str, target: str, make_file: Callable[[str, str], object]) -> None:
    """Recreates the folders, links and files of `source` in `target`.

    `make_file` is called with the old and the new path of each file.
    """
    for parent, folders, files in os.walk(source):
        place = os.path.normpath(os.path.join(target, os.path.relpath(parent, source)))
        os.makedirs(place, exist_ok=True)
        for name in folders + files:
            old, new = os.path.join(parent, name), os.path.join(place, name)
            if os.path.islink(old) or (os.path.isfile(old) and "__pycache__" not in old):
                with contextlib.suppress(FileNotFoundError):
                    os.remove(new)
                if os.path.islink(old):
                    os.symlink(os.readlink(old), new)
                else:
                    make_file(old, new)


def rename_or_copy(rename: Callable[..., None], src: Any, dst: Any, **options: Any) -> None:
    """Renames a file or folder, or copies and removes it where the kernel refuses.

    The kernel cannot rename from one overlay to another. In a user namespace, it also cannot rename
    a folder that existed before the overlay.
    """
    try:
        rename(src, dst, **options)
    except OSError as error:
        if error.errno != errno.EXDEV or options:
            raise
        import shutil
        import tempfile

        src, dst = os.path.abspath(os.fsdecode(src)), os.path.abspath(os.fsdecode(dst))
        with tempfile.TemporaryDirectory(dir=os.path.dirname(dst)) as beside:
            copy = os.path.join(beside, "copy")
            if stat.S_ISDIR(os.lstat(src).st_mode):
                rename(shutil.copytree(src, copy, symlinks=True), dst)
                shutil.rmtree(src)
            else:
                rename(shutil.copy2(src, copy, follow_symlinks=False), dst)
                os.remove(src)
