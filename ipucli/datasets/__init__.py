"""What each data set is, and how its files are read."""
