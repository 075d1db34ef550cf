"""cProfile over one of the user's lines alone. The result is a `model.profile.Profile`."""

from typing import Any, Dict

from ..programs import awaits
from ..protocol import ProbeSetup
from ..readings.function_names import Name, Namer
from . import Probe
from .profile import children
from .profile.graph import Functions, Graph
from .profile.one_line import Focus, LineRecorder
from .profile.record import Part, as_record
from .profile.recorders import measure_overhead


def create(options: ProbeSetup) -> Probe:
    return _LineProfile(options)


class _LineProfile(Probe):
    def __init__(self, options: ProbeSetup) -> None:
        awaits.show_awaits(profiled=True)
        self._functions = Functions(Namer(options["roots"]))
        file = options["focus_file"] or self._functions.namer.place(options["path"])[0]
        focus = Focus(roots=options["roots"], file=file, lines=options["focus_lines"])
        self._root = Name(file, "user", min(options["focus_lines"]), "<statement>")
        self._recorder = LineRecorder(focus)
        self._children = children.follow(self._recorder, options["folder"], focus)

    def resume(self) -> None:
        self._recorder.start()

    def pause(self, position: int) -> None:
        self._recorder.stop()

    def result(self, calls: int) -> Dict[str, Any]:
        graph, root = Graph(self._functions), self._functions.add(self._root)
        graph.add_line(*self._recorder.take_all_threads(), root)
        for child in children.finished(self._children):
            graph.add_line(child.entries, child.seconds, root)
        graph.prune()
        graph.watched = graph.seconds
        overhead = measure_overhead(self._recorder.calls)
        return as_record(self._functions, {Part(self._root.line): graph}, overhead, calls, {})
