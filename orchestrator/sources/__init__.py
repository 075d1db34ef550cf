"""Reads users' scripts, notebooks and other files in any encoding, without running them."""
