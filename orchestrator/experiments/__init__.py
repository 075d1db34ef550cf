"""From a request to its report: compare, rerun, and the searches built on trials."""
