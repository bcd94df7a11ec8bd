"""Rewrite the text of an old config with today's names and arguments, and leave the rest of it as it is."""
