"""Measuring shards on a Dask cluster. Each module runs in a process of its own."""
