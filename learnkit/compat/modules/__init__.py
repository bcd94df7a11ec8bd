"""Serve ``import pylearn2`` and ``import theano`` to users' old modules, and say what in them has to be ported."""
