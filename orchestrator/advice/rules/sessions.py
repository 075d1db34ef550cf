"""A Session that is made again and again."""

import re
from collections.abc import Iterator

from orchestrator.advice.program import Program
from orchestrator.advice.repetition import routes_to
from orchestrator.advice.rules.hit import Hit
from orchestrator.advice.values import Call, Class, External

_SESSION = re.compile(
    r"tensorflow\.(.*\.)?(Interactive|Monitored|MonitoredTraining|SingularMonitored)?Session"
)


def makes_session(program: Program, call: Call) -> bool:
    for callee in program.origins(call.callee):
        for made in program.ancestry(callee) if isinstance(callee, Class) else (callee,):
            if isinstance(made, External) and _SESSION.fullmatch(made.dotted):
                return True
    return False


def session_in_loop(program: Program, rule: str) -> Iterator[Hit]:
    for call in program.calls:
        if makes_session(program, call) and (route := next(routes_to(program, call, rule), None)):
            yield Hit(
                call,
                f"A Session is made {route.how()}. Each new one sets up its devices and "
                "optimises the graph again before it runs anything.",
                "Make the graph and the Session once, before the loop, and pass the Session in. "
                "Feed what changes through placeholders. Only a pass that needs a different "
                "graph needs a Session of its own.",
                route.chain(),
            )
