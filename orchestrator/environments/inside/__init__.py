"""Small programs that are run by path, never imported. All but `rattle` run on a bare 3.6."""
