"""Rewrite the text of an old config with today's names and arguments, and leave the rest of it as it is."""

from learnkit.compat.rewriting.objects import rewrite_config
from learnkit.compat.rewriting.paths import keep_references

__all__ = ["keep_references", "rewrite_config"]
