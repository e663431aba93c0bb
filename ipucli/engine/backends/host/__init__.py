"""The host back end: a CPU or a GPU, in a graph loop of its own."""
