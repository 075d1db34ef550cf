"""Marks the code in a sentence where the sentence is made, so that no rendering has to guess.

The marks are Unicode noncharacters, which are reserved for a program's internal use. The page and
the Markdown turn them into code, and `plain` takes them out for everything else. Backticks also
mean code, and differ in that they stay in plain text.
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
