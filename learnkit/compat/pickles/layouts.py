"""Where each of Pylearn2's classes kept what today's needs.

Most of it needs no telling: an argument ``x`` was kept as ``x`` or ``_x``, and a parameter under its own name.
"""

import dataclasses
import pkgutil
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from learnkit import datasets, layers, models, spaces
from learnkit._support.signatures import read_signature
from learnkit.compat.arguments import modernize_values
from learnkit.compat.models import DropoutMLP
from learnkit.compat.names import NAMES
from learnkit.compat.pickles import sources
from learnkit.compat.pickles.records import Record
from learnkit.compat.pickles.saved import Saved, Source
from learnkit.layers.conv_base import Convolution
from learnkit.layers.trainable import Trainable
from learnkit.models import dbm, vae
from learnkit.monitoring import Channel


@dataclasses.dataclass(frozen=True)
class Layout:
    """How to build a class from a record. A class also has the layouts of its bases.

    Attributes:
        arguments: The source of each argument that was not kept under its name. An empty one leaves it out.
        members: The same for parameters and buffers; for a class that is no module, the attributes to set.
        only: Attributes that are supported at this one value.
        maker: The base whose constructor to call, if its own would want what was not kept.
    """

    arguments: Mapping[str, Source] = dataclasses.field(default_factory=dict)
    members: Mapping[str, Source] = dataclasses.field(default_factory=dict)
    only: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    maker: type | None = None

    def gather_arguments(self, saved: Saved, maker: type) -> dict[str, Any]:
        """What was kept of the arguments of ``maker``. Where a file lacks one, the default does as Pylearn2 did."""
        names, gathered = list(_list_arguments(maker)), {}
        limits = sources.norm_limits(saved, names)
        for name in names:
            source = self.arguments.get(name, f"{name} _{name}")
            value = limits[name] if name in limits else saved.get(source)
            if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
                value = value.item()
            if value is not None or (name in saved.record.attributes and name not in self.arguments):
                gathered[name] = value
        return modernize_values(maker, gathered)


def _without(names: str) -> dict[str, Source]:
    return dict.fromkeys(names.split(), "")


# These only chose the first values of the parameters, and Pylearn2 let through combinations that are now refused.
INITIALISATION = _without(
    "irange istdev sparse_init sparse_stdev sparse_istdev include_prob seed rng random_patches_src bias_from_marginals "
    "init_bias init_bias_hid init_bias_vis init_bias_vis_marginals init_bias_target_marginals init_beta init_mu "
    "input_gate_init_bias forget_gate_init_bias output_gate_init_bias reset_gate_init_bias update_gate_init_bias"
)
_ACTIVATIONS = {name: sources.activation(name) for name in ("act_enc", "act_dec")}
_POOLING = {name: sources.if_pooling(name) for name in ("pool_shape", "pool_stride", "detector_normalization")}

LAYOUTS: dict[type, Layout] = {
    spaces.Space: Layout({"dtype": sources.dtype}),
    spaces.IndexSpace: Layout({"dtype": "_dtype"}),
    spaces.Conv2DSpace: Layout({"num_channels": "num_channels nchannels"}),
    Trainable: Layout(
        INITIALISATION | {"layer_name": sources.layer_name, "batch_size": sources.batch_size},
        {"W": "transformer._W transformer._filters W weights", "mask": "mask mask_weights"},
        only={"copies": 1},
    ),
    # Layers.
    layers.Linear: Layout(
        {"dim": sources.size("dim", "transformer._W", 1)}, only={"copy_input": 0, "softmax_columns": False}
    ),
    layers.Softmax: Layout({"n_classes": sources.size("n_classes output_space.dim", "W", 1)}),
    layers.ProjectionLayer: Layout({"dim": sources.size("dim", "transformer._W", 1)}),
    layers.Maxout: Layout(_without("dim") | {"num_pieces": "num_pieces pool_size"}, {"columns": sources.pool_columns}),
    layers.SoftmaxPool: Layout(_without("dim")),
    layers.PretrainedLayer: Layout({"layer_content": "layer_content rbm"}),
    layers.ConvNonlinearity: Layout(),
    Convolution: Layout({"kernel_stride": "kernel_stride transformer._subsample"}),
    layers.ConvElemwise: Layout(_POOLING | _without("monitor_style") | {"nonlinearity": "nonlin"}),
    layers.ConvRectifiedLinear: Layout(_without("nonlinearity") | {"left_slope": "nonlin.left_slope left_slope"}),
    layers.MaxoutConvC01B: Layout(members={"W": sources.gpu_kernels}),
    layers.MaxoutLocalC01B: Layout(members={"W": sources.local_kernels}),
    layers.Recurrent: Layout(
        {"nonlinearity": sources.activation("nonlinearity"), "noise_std_dev": "_std_dev"},
        {name: sources.listed(index) for index, name in enumerate("WUb")},
    ),
    layers.LSTM: Layout(_without("nonlinearity")),
    layers.GRU: Layout(_without("nonlinearity")),
    # Models.
    models.MLP: Layout({"input_space": sources.outer_input_space} | _without("nvis")),
    models.SoftmaxRegression: Layout(maker=models.MLP),
    models.Corruptor: Layout({"stdev": "corruption_level"}),
    models.Autoencoder: Layout(
        _ACTIVATIONS | {"nvis": sources.size("nvis", "weights", 0), "nhid": sources.size("nhid", "weights", 1)},
        {"vb": "visbias", "hb": "hidbias", "Wprime": "w_prime"},
    ),
    models.UntiedAutoencoder: Layout(_without("tied_weights"), maker=models.Autoencoder),
    models.FactoredGatedAutoencoder: Layout(
        _ACTIVATIONS
        | {"nvisx": sources.gated_inputs("nvisx", "wxf"), "nvisy": sources.gated_inputs("nvisy", "wyf")}
        | {"nmap": sources.size("nmap", "whf", 0), "nfac": sources.size("nfac", "whf", 1)},
        {"mb": "mapbias", "vbX": "visbiasX", "vbY": "visbiasY"},
    ),
    models.RBM: Layout(
        {name: sources.size("", "transformer._W weights", axis) for axis, name in enumerate(["nvis", "nhid"])},
        {"bias_vis": "bias_vis visbias", "bias_hid": "bias_hid hidbias"},
    ),
    dbm.BinaryVector: Layout({"nvis": sources.size("nvis", "bias", 0)}),
    dbm.GaussianVisLayer: Layout({"nvis": "nvis space.dim"}, {name: sources.per_unit(name) for name in ("beta", "mu")}),
    dbm.InferenceProcedure: Layout(),
    dbm.SamplingProcedure: Layout(),
    vae.VAE: Layout({"nvis": "nvis posterior.mlp.input_space.dim", "nhid": "nhid conditional.mlp.input_space.dim"}),
    vae.Conditional: Layout({"output_layer_required": lambda saved: False}),  # Its MLP has that layer by now.
    vae.DiagonalGaussianPrior: Layout(members={"mu": "prior_mu", "log_sigma": "log_prior_sigma"}),
    vae.KLIntegrator: Layout(),
    # Data.
    datasets.DefaultViewConverter: Layout(),
    datasets.DenseDesignMatrix: Layout(
        {"X": sources.design_matrix, "view_converter": sources.view_converter, "y_labels": sources.class_count}
        | _without("topo_view axes preprocessor fit_preprocessor"),
        {"recipe": sources.recipe, "preprocessor": lambda saved: saved.get_if_possible("preprocessor")},
        maker=datasets.DenseDesignMatrix,
    ),
    datasets.VectorSpacesDataset: Layout(_without("preprocessor")),
    datasets.TransformerDataset: Layout(),
    datasets.Preprocessor: Layout(),
    datasets.ExtractPatches: Layout({"rng": "start_rng"}),
    datasets.RemoveMean: Layout(members={"mean": "_mean"}),
    datasets.Standardize: Layout(members={"mean": "_mean", "std": "_std"}),
    datasets.GlobalContrastNormalization: Layout({"sqrt_bias": "_sqrt_bias std_bias"}, only={"use_norm": True}),
    datasets.ZCA: Layout(members={"mean_": "mean_"} | {name: sources.whitening(name) for name in ("P_", "inv_P_")}),
}


def find_todays_class(record: Record) -> type | None:
    """What takes the place of one of Pylearn2's classes."""
    if record.path == "pylearn2.monitor.MonitorChannel":
        return Channel
    if record.path not in NAMES:
        # Most of its datasets differ only in how they read their files.
        return datasets.DenseDesignMatrix if {"design_loc", "compress"} <= record.attributes.keys() else None
    kind = pkgutil.resolve_name(NAMES[record.path])
    if kind is models.MLP and record.find("use_dropout"):
        return DropoutMLP
    return kind if isinstance(kind, type) else None


def find_layout(kind: type) -> Layout | None:
    found = [LAYOUTS[base] for base in reversed(kind.__mro__) if base in LAYOUTS]
    if not found:
        return None
    return Layout(
        {name: source for layout in found for name, source in layout.arguments.items()},
        {name: source for layout in found for name, source in layout.members.items()},
        {name: value for layout in found for name, value in layout.only.items()},
        next((layout.maker for layout in reversed(found) if layout.maker), None),
    )


def _list_arguments(kind: type) -> Iterator[str]:
    """Those of its constructor, and of the bases' to which that passes the rest on."""
    for base in kind.__mro__[:-1]:
        if "__init__" in vars(base):
            _, *parameters = read_signature(vars(base)["__init__"]).parameters.values()
            yield from (each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
            if not any(each.kind is each.VAR_KEYWORD for each in parameters):
                return
