"""One module for each way in which a data set lies on disk. Each has a `read` function."""
