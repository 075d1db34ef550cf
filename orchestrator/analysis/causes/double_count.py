"""Corrects profiles that have no `watched`, in which a script's last statement counts twice.

All that the statement called was added to its own time. The wait for threads at exit, which is a
statement after the last, has the same fault.
"""

from orchestrator.model.profile import STATEMENT, Profile, Section, Tally


def corrected_sections(profile: Profile) -> list[Section]:
    if any(section.watched is not None for section in profile.sections):
        return profile.sections
    doubled = _doubled_statements(profile)
    return [
        section.model_copy(
            update={"tallies": [_once(t) if t.function in doubled else t for t in section.tallies]}
        )
        for section in profile.sections
    ]


def _doubled_statements(profile: Profile) -> set[int]:
    functions = profile.functions
    statements = {index for index, function in enumerate(functions) if function.name == STATEMENT}
    exits = statements & {
        edge.caller
        for section in profile.sections
        for edge in section.edges
        if functions[edge.callee].name == "_shutdown"
        and profile.files[functions[edge.callee].file].path == "threading.py"
    }
    in_order = sorted(statements - exits, key=lambda index: functions[index].line)
    return exits.union(in_order[-1:])


def _once(statement: Tally) -> Tally:
    called = statement.total - statement.own
    if statement.own < called:  # too short to hold its calls, so it was not the last to run
        return statement
    return statement._replace(own=statement.own - called, total=statement.own)
