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
from typing import Any, Callable, Dict, Iterator, List

from . import isolation
from .channel import Message
from .wrapping import wrap

_MS_BIND = 0x1000
_MS_REC = 0x4000
_MS_SLAVE = 0x80000
_SYS_MOUNT_SETATTR = 442
_MOUNT_ATTR_RDONLY = 1
_AT_FDCWD = -100
_AT_RECURSIVE = 0x8000

_layers: Dict[str, str] = {}  # this process's, by the folder that each covers


def enter(plan: Message, folder: str) -> List[str]:
    """Returns the folders that got a layer, which is kept in `folder`.

    Raises OSError where the system allows no view, and may then have left this process half way.
    """
    working_folder = os.getcwd()
    isolation.unshare(isolation.CLONE_NEWNS)
    _mount("none", "/", "", _MS_REC | _MS_SLAVE)
    _layers.clear()
    os.makedirs(folder)
    with contextlib.ExitStack() as stack:
        # Layers will cover these paths, and a mount's options cannot hold every character.
        def held(path: str) -> str:
            descriptor = os.open(path, os.O_PATH)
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
    os.chdir(working_folder)
    return list(_layers)


def _libraries(shared: List[str]) -> List[str]:
    """They are left read-only, since an import through a layer is slower."""
    folders = [os.path.dirname(os.__file__), *(p for p in sys.path if p.endswith("-packages"))]
    real = {os.path.realpath(folder) for folder in folders if os.path.isdir(folder)}
    inside = tuple(os.path.join(path, "") for path in shared)
    return sorted(path for path in real if not os.path.join(path, "").startswith(inside))


def _overlay(overlay: Message, lower: str, layer: str) -> None:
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


def written() -> Iterator[str]:
    """The files that this process has made or changed in its view."""
    for folder, layer in _layers.items():
        for parent, _, names in os.walk(layer):
            for name in names:
                path = os.path.join(folder + parent[len(layer) :], name)
                if os.path.isfile(path) and "__pycache__" not in path:
                    yield path


def keep(store: str) -> None:
    """Save what has been written so far, for `restore` in other views."""
    import shutil

    for path in written():
        os.makedirs(os.path.dirname(store + path), exist_ok=True)
        shutil.copy2(path, store + path)


def restore(store: str) -> None:
    for parent, _, names in os.walk(store):
        for kept in (os.path.join(parent, name) for name in names):
            path = kept[len(store) :]
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                os.remove(path)
            os.symlink(kept, path)


def allow_renames() -> None:
    """The kernel renames nothing between layers, and in a user namespace no original folder."""
    for name in ("rename", "replace"):
        wrap(os, name, _rename_or_copy)


def _rename_or_copy(rename: Callable[..., None], src: Any, dst: Any, **options: Any) -> None:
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
            is_folder = stat.S_ISDIR(os.lstat(src).st_mode)
            if is_folder:
                shutil.copytree(src, copy, symlinks=True)
            else:
                shutil.copy2(src, copy, follow_symlinks=False)
            rename(copy, dst)
        if is_folder:
            shutil.rmtree(src)
        else:
            os.remove(src)
