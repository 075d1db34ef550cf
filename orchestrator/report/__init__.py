"""Turns a run and its findings into files to attach to a ticket. Nothing here measures."""
