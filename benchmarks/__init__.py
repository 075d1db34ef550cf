"""Measures verdiff against its targets. Run it on an otherwise idle machine."""
