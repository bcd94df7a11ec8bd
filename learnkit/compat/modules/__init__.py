"""Serve ``import pylearn2`` and ``import theano`` to users' old modules, and say what in them has to be ported."""

from learnkit.compat.modules.diagnosis import explaining_old_code, refuse_theano
from learnkit.compat.modules.finder import adopt_if_old, install, serving_old_imports

__all__ = ["adopt_if_old", "explaining_old_code", "install", "refuse_theano", "serving_old_imports"]
