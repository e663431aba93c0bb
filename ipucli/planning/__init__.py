"""From a Config to the Plan that is printed and run."""
