"""The help for arguments that several datasets take."""

COMMON = {
    "axes": (
        "The order of the axes of a batch of images, where ``'b'`` stands for the examples, ``0`` for the rows, ``1`` "
        "for the columns and ``'c'`` for the channels. By default the channels come last. A model gets them in the "
        "order that it asks for, whatever this is."
    ),
    "view_converter": (
        "How to read each row of features as an image, for ``get_topological_view`` and for a model that asks for "
        "images. Without one, such a model reads a row by image row, column and channel."
    ),
    "rng": (
        "The seed or generator of the order of examples, for iterators that are given none. By default it follows the "
        "run's seed."
    ),
    "preprocessor": (
        "A step such as :class:`Standardize` that changes the features once, after all else is done to build the "
        "dataset. A model that is trained on them keeps it, and repeats it when it predicts."
    ),
    "fit_preprocessor": (
        "Whether the ``preprocessor`` first learns from this dataset. Set it on the training set alone."
    ),
    "X_labels": (
        "The number of different labels, if the features are integer labels such as words. By default they are taken "
        "as numbers."
    ),
    "y_labels": (
        "The number of classes, if the targets are integer labels. Without it, one column of whole numbers from 0 up "
        "is still read as classes where a model asks for classes."
    ),
    "start": "The index of the first example to keep; by default, 0.",
    "stop": "The index of the first example not to keep. By default all are kept up to the end.",
    "encoding": (
        "The encoding of a text file, such as ``cp1251``. By default it is found among UTF-8, UTF-16, UTF-32 and "
        "Windows-1252, so name any other."
    ),
}
