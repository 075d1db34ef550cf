"""Where an interpreter keeps its stacks. `worker/standalone/frame_layout.py` finds that out."""

import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from orchestrator.worker.standalone import frame_layout

_SECONDS = 30.0


@dataclass(frozen=True, slots=True)
class MemoryLayout:
    version: tuple[int, int]
    standard_library: str
    binary: str  # the name of the file that holds the interpreter
    # Offsets from the start of that file in memory.
    interpreter: int
    code_type: int
    type_type: int
    # Offsets within structures.
    object_type: int
    first_thread: int
    next_thread: int
    thread_ident: int
    kernel_id: int  # within the C library's own record of the thread
    running_frame: tuple[int, ...]  # of each pointer on the way from a thread
    frame_back: int
    frame_code: int
    frame_instruction: int
    code_size: int  # from Python 3.11, the instructions follow
    code_file: int
    code_name: int
    code_table: int
    code_first_line: int
    bytes_data: int
    ascii_data: int
    unicode_data: int


_known: dict[str, MemoryLayout | None] = {}


def layout_of(executable: str, variables: Mapping[str, str]) -> MemoryLayout | None:
    """Returns where an interpreter keeps its stacks, or None if its structures are unknown."""
    if executable not in _known:
        layout = None
        with suppress(OSError, subprocess.SubprocessError, ValidationError):
            found = subprocess.run(
                [executable, "-I", "-S", "-B", frame_layout.__file__],
                env=variables,  # it may need LD_LIBRARY_PATH in order to start
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SECONDS,
                check=True,
            )
            layout = TypeAdapter(MemoryLayout).validate_json(found.stdout)
        _known[executable] = layout
    return _known[executable]
