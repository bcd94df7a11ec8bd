"""Pylearn2 let a Gaussian RBM choose its energy, from a choice of one."""

GRBM_TYPE_1 = "GRBM_Type_1"


def grbm_type_1() -> str:
    """Stands for the energy that every :class:`~learnkit.models.GaussianBinaryRBM` has."""
    return GRBM_TYPE_1
