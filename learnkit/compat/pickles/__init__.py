"""Open Pylearn2's pickles: read them as inert records, then build today's objects from those."""
