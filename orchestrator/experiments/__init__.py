"""The work of the commands that measure or merge: compare, rerun, merge and the searches."""
