"""Reads what an execution left: its printed text, its warnings and the files that it wrote."""
