"""What each name in ``pylearn2`` and ``theano`` stands for, as a path for ``pkgutil.resolve_name``."""

from learnkit.compat.names import NAMES

_HERE = "learnkit.compat.modules"
_CHECKS = "contains_nan contains_inf isfinite is_iterable"

# Old module -> the module that has them today -> names, as `old=new` where the two differ.
_HELPERS = {
    "pylearn2.compat": {"collections": "OrderedDict", f"{_HERE}.helpers": "first_key first_value"},
    "pylearn2.config.yaml_parse": {f"{_HERE}.files": "load=load_yaml load_path"},
    "pylearn2.datasets.cache": {f"{_HERE}.files": "datasetCache=NO_CACHE"},
    "pylearn2.datasets.control": {f"{_HERE}.helpers": "get_load_data push_load_data=ignore pop_load_data=ignore"},
    "pylearn2.datasets.dense_design_matrix": {f"{_HERE}.iteration": "FiniteDatasetIterator resolve_iterator_class"},
    "pylearn2.energy_functions.rbm_energy": {f"{_HERE}.helpers": "grbm_type_1 GRBM_Type_1=GaussianEnergy"},
    "pylearn2.expr.preprocessing": {f"{_HERE}.helpers": "global_contrast_normalize"},
    "pylearn2.format.target_format": {f"{_HERE}.helpers": "OneHotFormatter convert_to_one_hot"},
    "pylearn2.utils": {
        f"{_HERE}.helpers": f"{_CHECKS} safe_zip safe_izip=safe_zip safe_union safe_update wraps as_floatX "
        "py_integer_types py_float_types py_number_types",
        f"{_HERE}.shared": "sharedX",
    },
    "pylearn2.utils.data_specs": {f"{_HERE}.iteration": "is_flat_space is_flat_source is_flat_specs"},
    "pylearn2.utils.exc": {
        f"{_HERE}.helpers": "reraise_as",
        f"{_HERE}.files": "EnvironmentVariableError NoDataPathError=EnvironmentVariableError",
    },
    "pylearn2.utils.general": {f"{_HERE}.helpers": _CHECKS},
    "pylearn2.utils.iteration": {
        f"{_HERE}.iteration": "FiniteDatasetIterator resolve_iterator_class is_stochastic has_uniform_batch_size "
        "SubsetIterator SequentialSubsetIterator ShuffledSequentialSubsetIterator RandomSliceSubsetIterator "
        "RandomUniformSubsetIterator BatchwiseShuffledSequentialIterator is_flat_specs",
        f"{_HERE}.helpers": "safe_zip safe_izip=safe_zip wraps make_np_rng",
    },
    "pylearn2.utils.logger": {f"{_HERE}.helpers": "configure_custom=ignore restore_defaults=ignore"},
    "pylearn2.utils.rng": {f"{_HERE}.helpers": "make_np_rng"},
    "pylearn2.utils.serial": {
        f"{_HERE}.files": "load save mkdir preprocess load_train_file to_string from_string clone_via_serialize"
    },
    "pylearn2.utils.string": {f"{_HERE}.files": "preprocess"},
    "pylearn2.utils.string_utils": {f"{_HERE}.files": "preprocess"},
    "pylearn2.utils.timing": {f"{_HERE}.helpers": "log_timing"},
    "theano": {f"{_HERE}.shared": "config=CONFIG shared _asarray=as_dtype"},
    "theano.compat": {"collections": "OrderedDict"},
    "theano.compat.python2x": {"collections": "OrderedDict"},
    "theano.compat.six": {
        f"{_HERE}.six": "PY2 PY3 string_types integer_types iteritems iterkeys itervalues",
        "builtins": "next text_type=str binary_type=bytes Iterator=object",
        "io": "BytesIO StringIO",
    },
    "theano.compat.six.moves": {
        f"{_HERE}.six": "cPickle",
        "builtins": "xrange=range range zip map filter input",
        "functools": "reduce",
        "io": "StringIO cStringIO=StringIO",
        "itertools": "zip_longest",
    },
    "theano.configparser": {f"{_HERE}.shared": "config=CONFIG"},
}

HELPERS = {
    f"{old}.{name.partition('=')[0]}": f"{home}:{name.rpartition('=')[2]}"
    for old, homes in _HELPERS.items()
    for home, names in homes.items()
    for name in names.split()
}
"""What old code may import, though it has no public name today."""
MEMBERS = {old: ":".join(new.rsplit(".", 1)) for old, new in NAMES.items()} | HELPERS
