"""What the benchmarks give to verdiff and its peers."""
