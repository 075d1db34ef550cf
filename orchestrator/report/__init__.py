"""Turns a run and its findings into the files that go on a ticket. Nothing here measures."""
