"""A run on disk: its folder, its bundle, older formats, and merging. `redaction` comes first."""
