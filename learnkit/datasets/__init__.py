"""Sources of examples, and the orders in which they are visited."""

from learnkit._support.docstrings import complete_all
from learnkit.datasets.augmentation import AugmentedDataset, CentralWindow
from learnkit.datasets.base import Dataset
from learnkit.datasets.binarizer import Binarizer
from learnkit.datasets.cifar import CIFAR10
from learnkit.datasets.combined import CombinedDataset
from learnkit.datasets.common_arguments import COMMON
from learnkit.datasets.csv_dataset import CSVDataset
from learnkit.datasets.dense import DefaultViewConverter, DenseDesignMatrix
from learnkit.datasets.digits import Digits
from learnkit.datasets.fuel import H5PYDataset
from learnkit.datasets.hdf5 import HDF5Dataset
from learnkit.datasets.image_folder import ImageFolder
from learnkit.datasets.images import ExtractPatches, LeCunLCN
from learnkit.datasets.iteration import IterationMode
from learnkit.datasets.mnist import MNIST, FashionMNIST
from learnkit.datasets.numpy_files import NpyDataset, NpzDataset
from learnkit.datasets.preprocessing import (
    ZCA,
    GlobalContrastNormalization,
    MakeUnitNorm,
    RemapInterval,
    RemoveMean,
    ShuffleAndSplit,
    Standardize,
)
from learnkit.datasets.recipes import Pipeline, Preprocessor, UnrecordedPreprocessor
from learnkit.datasets.sequences import SequenceDataset
from learnkit.datasets.split import HeldOut, Split
from learnkit.datasets.stored_transformer import StoredTransformer
from learnkit.datasets.table_dataset import TableDataset
from learnkit.datasets.tables.columns import CategoryColumn, CodeColumn, DateColumn, NumberColumn
from learnkit.datasets.tables.recipe import TableRecipe
from learnkit.datasets.text import TextDataset, Vocabulary, python_reference
from learnkit.datasets.torch_dataset import TorchDataset
from learnkit.datasets.transformer import BernoulliSampler, TransformerDataset
from learnkit.datasets.vector_spaces import VectorSpacesDataset

__all__ = [
    "CIFAR10",
    "MNIST",
    "ZCA",
    "AugmentedDataset",
    "BernoulliSampler",
    "Binarizer",
    "CSVDataset",
    "CategoryColumn",
    "CentralWindow",
    "CodeColumn",
    "CombinedDataset",
    "Dataset",
    "DateColumn",
    "DefaultViewConverter",
    "DenseDesignMatrix",
    "Digits",
    "ExtractPatches",
    "FashionMNIST",
    "GlobalContrastNormalization",
    "H5PYDataset",
    "HDF5Dataset",
    "HeldOut",
    "ImageFolder",
    "IterationMode",
    "LeCunLCN",
    "MakeUnitNorm",
    "NpyDataset",
    "NpzDataset",
    "NumberColumn",
    "Pipeline",
    "Preprocessor",
    "RemapInterval",
    "RemoveMean",
    "SequenceDataset",
    "ShuffleAndSplit",
    "Split",
    "Standardize",
    "StoredTransformer",
    "TableDataset",
    "TableRecipe",
    "TextDataset",
    "TorchDataset",
    "TransformerDataset",
    "UnrecordedPreprocessor",
    "VectorSpacesDataset",
    "Vocabulary",
    "python_reference",
]

complete_all(globals(), COMMON)
