"""Marks which parts of a sentence are code, so that the renderers do not have to guess.

The marks are Unicode noncharacters, which are reserved for a program's internal use. The page and
the Markdown show marked text as code, and `plain` removes the marks for every other output.
Backticks also mean code, but `plain` leaves them in.
"""

CODE, PLACE, END = "\ufdd0", "\ufdd1", "\ufdd2"
_WITHOUT_MARKS = str.maketrans("", "", CODE + PLACE + END)


def as_code(name: str) -> str:
    """Returns a name marked as one piece of code, whatever characters it holds."""
    return f"{CODE}{plain(name)}{END}"


def as_place(path: str, line: int) -> str:
    """Returns `(path:line)`, marked as a place in a file, which the page shows subdued."""
    return f"({PLACE}{plain(path)}:{line}{END})"


def plain(marked: str) -> str:
    """Returns the text without its marks."""
    return marked.translate(_WITHOUT_MARKS)
