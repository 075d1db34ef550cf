"""What reached one of the user's lines, as steps that make something like it again.

It holds the user's names and source, and is never stored. In a step's code, `_v1`, `_v2` and so on
stand for imports and for the results of other steps.
"""

from orchestrator.model.records import Record


class Quote(Record):
    """A function, a class or a statement of the user's."""

    path: str
    number: int  # among the statements and lambdas of that file
    uses: dict[str, str] = {}  # the steps that stand for its free names, such as "config.size"


class RecipeStep(Record):
    name: str = ""  # of its result; empty if it is there for its effect
    code: str = ""
    quote: Quote | None = None  # in place of code
    hint: str = ""  # for the name of a variable
    order: float | None = None  # in which it happened; otherwise it comes when it is first needed
    follows: str = ""  # it completes the step of this name
    place: str = ""  # equal for the steps that one statement of the user's made
    repeats: bool = False  # it happened anew for each pass of the line
    is_later: bool = False  # the program does it again and again, but first after the line
    varies: bool = False  # it is data that differed from pass to pass
    seconds: float = 0.0
    shown: str = ""  # the attribute of its result that is worth printing


class Scene(Record):
    steps: list[RecipeStep] = []
    last: RecipeStep  # which is the one to measure
    imports: dict[str, str] = {}  # each is "module" or "module:name"
    gaps: list[str] = []  # what could not be made again, and has None in its place
    passes: int = 1  # of the last step, in the whole program
    seconds: float = 0.0  # of all those, if they were timed


class Scenes(Record):
    operations: list[Scene] = []  # each is one call or operator of the line
    around: list[Scene] = []  # its statement, then the blocks and calls that hold that
    sources: dict[str, str] = {}  # by path
    submodules: dict[str, list[str]] = {}  # that the program imported by name, by their package
    variables: dict[str, str] = {}  # that it set
    library_words: list[str] = []  # those of its words that the libraries use too
    problems: list[str] = []
    slowest: tuple[str, int] | None = None  # the path and line of its slowest call of a library
