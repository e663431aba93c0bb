"""Models as graphs of layers, with no framework in them."""
