"""The help for arguments that unrelated layers share."""

COMMON = {
    "include_prob": (
        "The probability that each weight keeps its initial draw; the others start at zero. It works with "
        "``irange`` only. By default all are kept."
    ),
    "use_bias": "Whether the layer adds the learned biases ``b``.",
    "min_zero": "Whether to raise negative outputs to zero, as if the constant 0 were one more piece.",
    "pool_stride": (
        "The step from one pooling window to the next, as [rows, columns] or one number for both. By default it is "
        "``pool_shape``, so that the windows do not overlap."
    ),
    "dataset": "A dataset that is held in memory, such as a :class:`~learnkit.datasets.DenseDesignMatrix`.",
    "min_var": "The smallest variance to use. It keeps the precision of a constant column finite.",
    "max_var": "The largest variance to use.",
}
