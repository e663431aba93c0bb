"""From a data set on disk to micro batches: finding, ordering, decoding and augmenting."""
