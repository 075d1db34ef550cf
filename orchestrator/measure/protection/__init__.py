"""Keeps a workload from the user's files and servers, and from what another side wrote."""
