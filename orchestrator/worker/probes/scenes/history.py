"""Remembers how the user's code got each object of a library, and what it did to it since."""

import os
import re
import types
from collections import deque
from itertools import islice
from typing import Any, Deque, Dict, Iterator, List, Optional, Tuple

from ...origins import LIBRARY
from . import stand_ins
from .kinds import CONTAINER, DATA, MADE, OWN, PLAIN, Kinds
from .sites import Site

# An operation that is remembered keeps its operands alive, so each site may keep only so much.
_MOST_PER_SITE = 500
_MOST_BYTES_PER_SITE = 2**28
_MOST_CHANGES = 300  # of one object
_MOST_ALIKE = 2  # changes by one site with the same objects
_MOST_PARTS = 200  # of a container that are looked at
_MOST_SETTINGS = 20
_NAMES_A_FILE = re.compile(r"(?i)load|read|open|file|dir|path|save")


class Event:
    """One pass of an operation."""

    def __init__(self, site: Site, operands: List[Any], result: Any, order: int) -> None:
        self.site, self.template = site, site.template
        self.operands, self.result, self.order = operands, result, order
        self.seconds = 0.0
        self.is_part = site.kind == "attribute"  # its result belongs to its first operand
        self.is_static = False  # its result is a module, or what one holds
        self.needs_files = False  # that a reproducer cannot make
        self.paths: List[str] = []  # the files that it read or wrote
        self.changes: List[Event] = []  # made to its result since
        self.alike: Dict[Any, int] = {}


class History:
    def __init__(self, kinds: Kinds) -> None:
        self.kinds = kinds
        self.order = 0
        self.settings: List[Event] = []  # calls that are made for what they do to a library
        self.writers: Dict[str, Event] = {}  # by the path that they wrote
        self.submodules: Dict[str, List[str]] = {}  # those that `import a.b` names, by package
        self._origins: Dict[int, Event] = {}
        self._kept: Dict[Site, Deque[Event]] = {}

    def origin(self, value: Any) -> Optional[Event]:
        """Returns the operation that gave a value, if that is remembered."""
        return self._origins.get(id(value))

    def before_call(self, site: Site) -> None:
        """Notes the state of the files that a call's arguments name."""
        texts = [each for each in site.operands if isinstance(each, (str, os.PathLike, list))]
        site.files = {}
        if texts and self.is_librarys(site.operands[0]):
            name = site.template + str(getattr(site.operands[0], "__name__", ""))
            is_likely = bool(_NAMES_A_FILE.search(name))
            site.files = {path: _state(path) for path in _paths(texts, is_likely)}

    def is_librarys(self, callee: Any) -> bool:
        """Returns whether a call runs a library's code, and not only Python's or the user's."""
        if isinstance(callee, type):
            return any(self.kinds.origin(base) == LIBRARY for base in callee.__mro__)
        if self.kinds.is_users_code(callee):
            return False
        owner = getattr(callee, "__self__", None) if callable(callee) else None
        parts = callee, type(callee), owner if isinstance(owner, types.ModuleType) else type(owner)
        return any(self.kinds.origin(each) == LIBRARY for each in parts)

    def event(self, site: Site, operands: List[Any], result: Any, seconds: float) -> Event:
        self.order += 1
        event = Event(site, operands, result, self.order)
        event.seconds = seconds
        for path, before in site.files.items():
            if _state(path) != before:
                self.writers[path] = event
            elif before is None:
                continue
            event.paths.append(path)
            event.needs_files |= path not in self.writers and not stand_ins.is_table(path)
        event.needs_files |= any(map(self._is_lost, operands))
        return event

    def note(self, site: Site, operands: List[Any], result: Any, seconds: float) -> None:
        """Takes note of an operation that has ended, if a reproducer could need it."""
        if site.kind in ("import", "class"):
            self._note_name(site, result)
            return
        subject = operands[site.kind == "store"]
        is_new = id(result) not in self._origins and self._has_made_parts(result)
        is_change = site.is_discarded or (site.kind == "call" and self._trains(subject, result))
        if not (is_new or is_change or site.files) or not self._is_on_a_library(site, subject):
            return
        event = self.event(site, operands, result, seconds)
        known = self.origin(subject)
        event.is_static = event.is_part and bool(known and known.is_static)
        if is_new:
            self._remember(event)
        if is_change and not event.paths:
            self._note_change(event, subject)

    def _note_name(self, site: Site, value: Any) -> None:
        is_users = self.kinds.is_users_code(value)
        if self.kinds.of(value) != MADE or is_users != (site.kind == "class"):
            return
        event = self.event(site, [], value, 0.0)
        event.is_static = not is_users
        event.template, _, submodule = site.template.partition(" ")
        if "." in submodule:
            self.submodules.setdefault(event.template, []).append(submodule)
        self._origins.setdefault(id(value), event)

    def _is_on_a_library(self, site: Site, subject: Any) -> bool:
        if site.kind == "operator":
            return True
        if site.kind == "call" and isinstance(subject, type) and self.is_librarys(subject):
            return True
        if self.kinds.is_users_code(subject) and not self.is_librarys(subject):
            return False
        kind = self.kinds.of(subject)
        if site.kind == "call":  # a container's own methods only hand back what it was given
            return self.kinds.of(getattr(subject, "__self__", subject)) not in (CONTAINER, OWN)
        return kind != OWN and (kind != CONTAINER or site.kind == "attribute")

    def _has_made_parts(self, value: Any) -> bool:
        kind = self.kinds.of(value)
        if kind == CONTAINER:
            return any(self._is_unknown(part) for _, part in _parts(value))
        # A model that was converted to bytes is of no use as random ones.
        is_blob = type(value) is bytes and len(value) > _MOST_PARTS
        return is_blob or (kind == MADE and not self._is_users_function(value))

    def _is_users_function(self, value: Any) -> bool:
        return not isinstance(value, types.MethodType) and self.kinds.is_users_code(value)

    def _is_unknown(self, value: Any) -> bool:
        is_made = self.kinds.of(value) == MADE and not self._is_users_function(value)
        return is_made and id(value) not in self._origins

    def _trains(self, method: Any, result: Any) -> bool:
        """Returns whether a method whose result is used may also have changed its object."""
        if type(method) is not types.MethodType:
            return False
        return method.__self__ is result or getattr(method, "__name__", "").startswith("fit_")

    def _is_lost(self, value: Any) -> bool:
        """Returns whether an operand came from the user's files, and nothing can stand for it."""
        if self.kinds.of(value) == CONTAINER and not self.origin(value):
            return any(self._is_lost(p) for _, p in _parts(value) if self.kinds.of(p) == MADE)
        known = self.origin(value)
        return bool(known and known.needs_files) and not stand_ins.exists_for(value)

    def _remember(self, event: Event) -> None:
        events = [event]
        if self.kinds.of(event.result) == CONTAINER:
            for key, part in _parts(event.result):
                if self._is_unknown(part):
                    inner = Event(event.site, [event.result, key], part, event.order)
                    inner.template, inner.is_part = "{0}[{1}]", True
                    inner.needs_files = event.needs_files
                    events.append(inner)
        kept = self._kept.setdefault(event.site, deque())
        held = sum(_bytes(e) for e in event.operands if self.kinds.of(e) == DATA)
        most = max(min(_MOST_PER_SITE, _MOST_BYTES_PER_SITE // max(held, 1)), 2 * len(events))
        for each in events:
            self._origins[id(each.result)] = each
            kept.append(each)
        while len(kept) > most:
            self._origins.pop(id(kept.popleft().result), None)

    def _note_change(self, event: Event, subject: Any) -> None:
        is_store = event.site.kind == "store"
        if not (is_store or self.is_librarys(subject) or _is_collection(subject)):
            return
        operands = [subject] if is_store else event.operands
        owners = [owner for owner in map(self._owner, operands) if owner]
        key = event.site, tuple(id(each) for each in map(self._source, event.operands) if each)
        for owner in owners:
            owner.alike[key] = owner.alike.get(key, 0) + 1
            if owner.alike[key] <= _MOST_ALIKE and len(owner.changes) < _MOST_CHANGES:
                owner.changes.append(event)
        known = self.origin(subject)
        is_setting = known and known.is_static and not owners and event.result is None
        are_plain = all(self.kinds.of(each) in (PLAIN, MADE) for each in event.operands)
        is_repeat = any(each.site is event.site for each in self.settings)
        has_room = len(self.settings) < _MOST_SETTINGS and not is_repeat
        if has_room and ((is_setting and are_plain) or _is_collection(subject)):
            self.settings.append(event)

    def _source(self, value: Any) -> Optional[Event]:
        """Returns the origin of a value or, for a bound method, that of its object."""
        known = self.origin(value)
        is_method = known and known.is_part and isinstance(value, types.MethodType)
        return self.origin(known.operands[0]) if known and is_method else known

    def _owner(self, value: Any) -> Optional[Event]:
        """Returns the origin of the object that a value is a part of, unless that is static."""
        known = self.origin(value)
        while known and known.is_part:
            known = self.origin(known.operands[0])
        return known if known and not known.is_static and known.site.kind != "class" else None


def _is_collection(callee: Any) -> bool:
    """Returns whether a function is `gc.collect`, without which much would look like a leak."""
    return isinstance(callee, types.BuiltinFunctionType) and (
        (callee.__module__, callee.__name__) == ("gc", "collect")
    )


def _parts(container: Any) -> Iterator[Tuple[Any, Any]]:
    if isinstance(container, (set, frozenset)):
        return iter(())
    pairs = container.items() if isinstance(container, dict) else enumerate(container)
    return islice(pairs, _MOST_PARTS)


def _bytes(data: Any) -> int:
    size = 8
    for length in data.shape:
        size *= int(length)
    return size


def _paths(values: List[Any], is_likely: bool) -> Iterator[str]:
    for value in values:
        first = value[0] if isinstance(value, list) and value else value
        if isinstance(first, (str, os.PathLike)):
            text = str(os.fspath(first))
            is_plain = 1 < len(text) < 500 and text.isprintable()
            if is_plain and (is_likely or "/" in text or "." in text):
                yield text


def _state(path: str) -> Optional[Tuple[int, int]]:
    """Returns what changes when a file is written, or None if neither it nor a match is there."""
    try:
        found = os.stat(os.path.dirname(path.partition("*")[0]) if "*" in path else path)
    except (OSError, ValueError):
        return None
    return found.st_mtime_ns, found.st_size
