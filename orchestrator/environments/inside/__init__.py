"""Small programs that are run by path, never imported. Standard library only, Python 3.6 on."""
