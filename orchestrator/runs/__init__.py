"""A run from request to report: the steps that `compare`, `rerun` and the searches share."""
