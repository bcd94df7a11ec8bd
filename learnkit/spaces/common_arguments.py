"""The help for arguments that several spaces take."""

COMMON = {
    "dtype": (
        "The type that batches are cast to when they are converted to this space, such as ``float64``. The default, "
        "``floatX``, is the precision that the run works in. ``None`` leaves batches as they are."
    ),
}
