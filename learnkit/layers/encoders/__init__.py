"""Layers that take texts and pictures. The names here are those that model files hold besides the layers' own."""

from learnkit.layers.encoders.network import Network
from learnkit.layers.encoders.preparations import Features, HashedWords, Pixels, Tokens

__all__ = ["Features", "HashedWords", "Network", "Pixels", "Tokens"]
