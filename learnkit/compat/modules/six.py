"""The parts of Theano's copy of ``six`` that the standard library has under no name."""

import pickle

cPickle = pickle
PY2, PY3 = False, True
string_types, integer_types = (str,), (int,)


def _iterate(view: str) -> object:
    return lambda mapping: iter(getattr(mapping, view)())


iteritems, iterkeys, itervalues = map(_iterate, ("items", "keys", "values"))
