"""From a request to its report: compare, rerun, merge, and the searches built on trials."""
