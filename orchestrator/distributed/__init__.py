"""Measuring shards on a Dask cluster."""
