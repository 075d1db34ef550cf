"""The life of a worker: a parent imports the libraries, and forks a child for each task."""
