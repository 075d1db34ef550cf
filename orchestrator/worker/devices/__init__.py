"""Which GPUs a workload uses, and the work that it has dispatched without waiting for it."""
