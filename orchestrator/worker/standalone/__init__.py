"""Programs that an environment's interpreter runs by themselves, without the worker."""
