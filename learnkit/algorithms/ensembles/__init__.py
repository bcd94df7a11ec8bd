"""How SGD trains the members of an ensemble."""
