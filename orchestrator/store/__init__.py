"""A run on disk: its folder, its bundle, and what is kept out of both."""
