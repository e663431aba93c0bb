"""Published models: their configs as graphs, and their weights under those graphs' names."""
