"""How findings, plans and runs look in a terminal."""
