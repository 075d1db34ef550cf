"""`python frame_layout.py` prints where this interpreter keeps its stacks, as JSON.

The offsets differ by version and build, and few are published. So they are found by parking a
thread in known functions, and looking for the known values in memory.
"""

import _thread
import ctypes
import json
import os
import struct
import sys
from types import CodeType, FrameType
from typing import Any, Dict, List, Set, Tuple

_TAGS = 3  # from Python 3.14, the low bits of a frame's reference to its code
_HAS_FRAME_OBJECTS = sys.version_info < (3, 11)


def _read(address: int, size: int) -> bytes:
    """Reads this process's memory through the kernel, so that a bad address cannot crash it."""
    try:
        with open("/proc/self/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)
    except (OSError, OverflowError):
        return b""


def _values(address: int, size: int, kind: str = "Q") -> Dict[int, int]:
    """Returns the words at an address, by their offsets."""
    data, width = _read(address, size), struct.calcsize(kind)
    offsets = range(0, len(data) - width + 1, width)
    return {offset: struct.unpack_from(kind, data, offset)[0] for offset in offsets}


def _offsets(address: int, size: int, value: int, kind: str = "Q") -> Set[int]:
    return {offset for offset, each in _values(address, size, kind).items() if each == value}


def _references(address: int, target: object) -> Set[int]:
    return {offset for offset, each in _values(address, 96).items() if each & ~_TAGS == id(target)}


def _call(name: str) -> int:
    function = getattr(ctypes.pythonapi, name)
    function.restype = ctypes.c_void_p
    return int(function())


def _park() -> Tuple[int, int, int]:
    """Starts a thread that blocks for ever.

    Returns the address of the thread's state, its Python identifier and its id in the kernel.
    """
    ready, never = _thread.allocate_lock(), _thread.allocate_lock()
    found: List[int] = []

    def inner() -> None:
        found.append(int(os.readlink("/proc/thread-self").rpartition("/")[2]))
        ready.release()
        never.acquire()

    def outer() -> None:
        found.append(_call("PyThreadState_Get"))
        inner()

    sys.setswitchinterval(60)  # this thread goes on only once the other is blocked
    ready.acquire()
    never.acquire()
    ident = _thread.start_new_thread(outer, ())
    ready.acquire()
    return found[0], ident, found[1]


def _address(frame: FrameType) -> int:
    """Returns the address of the structure that the interpreter runs a frame on.

    From Python 3.11, a frame object only points to what the interpreter runs on.
    """
    if _HAS_FRAME_OBJECTS:
        return id(frame)
    words = _values(id(frame), 64).values()
    return next(w for w in words if _references(w, frame) and _references(w, frame.f_code))


def _instruction_offsets(frame: FrameType) -> Set[int]:
    if _HAS_FRAME_OBJECTS:
        unit = 2 if sys.version_info >= (3, 10) else 1
        return _offsets(id(frame), 160, frame.f_lasti // unit, "i")
    return _offsets(_address(frame), 96, id(frame.f_code) + CodeType.__basicsize__ + frame.f_lasti)


def _way_to(frame: int, state: int) -> List[int]:
    """Returns the offsets that lead from a thread's state to its running frame.

    Python 3.11 and 3.12 reach the running frame through a second structure.
    """
    direct = _offsets(state, 256, frame)
    if direct:
        return [min(direct)]
    ways = ((offset, _offsets(word, 32, frame)) for offset, word in _values(state, 256).items())
    return next([offset, min(found)] for offset, found in ways if found)


def _binary() -> Tuple[str, int, int]:
    """Returns the file name of the interpreter's binary, and two addresses in memory.

    The first is where the binary starts. The second is where its writable data starts.
    """
    with open("/proc/self/maps", "rb") as file:
        rows = [line.split(None, 5) for line in file]
    maps = [([int(end, 16) for end in row[0].split(b"-")], row[1], row[5:]) for row in rows]
    path = next(path for (start, end), _, path in maps if start <= id(CodeType) < end)
    starts = [(start, mode) for (start, _), mode, each in maps if each == path]
    variables = next(start for start, mode in starts if b"w" in mode)
    return os.path.basename(os.fsdecode(path[0].strip())), starts[0][0], variables


def _pointer_to(interpreter: int, variables: int) -> int:
    if hasattr(ctypes.pythonapi, "_PyRuntime"):
        variables = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime"))
    return variables + _read(variables, 2**22).index(struct.pack("Q", interpreter))


def describe() -> Dict[str, Any]:
    state, ident, kernel_id = _park()
    inner: Any = sys._current_frames()[ident]
    outer, code = inner.f_back, inner.f_code
    table = code.co_linetable if sys.version_info >= (3, 10) else code.co_lnotab
    interpreter = _call("PyInterpreterState_Head")
    binary, base, variables = _binary()
    size = CodeType.__basicsize__
    return {
        "version": sys.version_info[:2],
        "standard_library": os.path.dirname(os.__file__),
        "binary": binary,
        "interpreter": _pointer_to(interpreter, variables) - base,
        "code_type": id(CodeType) - base,
        "type_type": id(type) - base,
        "object_type": object.__basicsize__ - 8,
        "first_thread": min(_offsets(interpreter, 2**15, state)),
        "next_thread": min(_offsets(state, 256, _call("PyThreadState_Get"))),
        "thread_ident": min(_offsets(state, 512, ident)),
        "kernel_id": min(_offsets(ident, 1024, kernel_id, "i")),
        "running_frame": _way_to(_address(inner), state),
        "frame_back": min(_offsets(_address(inner), 96, _address(outer))),
        "frame_code": min(_references(_address(inner), code)),
        "frame_instruction": min(_instruction_offsets(inner) & _instruction_offsets(outer)),
        "code_size": size,
        "code_file": min(_offsets(id(code), size, id(code.co_filename))),
        "code_name": min(_offsets(id(code), size, id(code.co_name))),
        "code_table": min(_offsets(id(code), size, id(table))),
        "code_first_line": min(
            _offsets(id(code), size, code.co_firstlineno, "i")
            & _offsets(id(outer.f_code), size, outer.f_code.co_firstlineno, "i")
        ),
        "bytes_data": bytes.__basicsize__ - 1,
        "ascii_data": sys.getsizeof("".join("ab")) - 3,
        "unicode_data": sys.getsizeof("".join("\xe9b")) - 3,
    }


if __name__ == "__main__":
    print(json.dumps(describe()), flush=True)
    os._exit(0)  # the parked thread never ends
