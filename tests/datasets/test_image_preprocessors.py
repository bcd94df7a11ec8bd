import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from learnkit import InputError
from learnkit.datasets import DenseDesignMatrix, ExtractPatches, LeCunLCN, RemapInterval

IMAGES = np.random.RandomState(0).rand(5, 8, 6, 3)


def make_dataset(preprocessor, axes=("b", 0, 1, "c")):
    images = IMAGES.transpose([("b", 0, 1, "c").index(axis) for axis in axes])
    return DenseDesignMatrix(topo_view=images, axes=axes, y=np.arange(5), y_labels=5, preprocessor=preprocessor)


def test_patches_are_those_that_drawing_one_place_at_a_time_gives():
    rng, expected = np.random.RandomState([1, 2, 3]), []
    for _ in range(1100):
        example, top, left = rng.randint(5), rng.randint(8 - 2), rng.randint(6 - 1)
        expected.append(IMAGES[example, top : top + 3, left : left + 2])
    patches = make_dataset(extract := ExtractPatches((3, 2), 1100))
    np.testing.assert_equal(patches.get_topological_view(), expected)
    np.testing.assert_equal(make_dataset(extract, ("c", 0, 1, "b")).X, patches.X)
    assert list(patches.get_sources()) == ["features"]


def test_local_contrast_matches_scipy_and_is_repeated_on_new_rows():
    def blur(planes):
        return gaussian_filter(planes, 2, mode="constant", radius=2, axes=(1, 2))

    sizes = np.sqrt(blur(IMAGES**2))
    expected = (IMAGES - blur(IMAGES)) / np.maximum(sizes, sizes.mean((1, 2), keepdims=True))
    dataset = make_dataset(LeCunLCN((8, 6), 5, batch_size=2))
    np.testing.assert_allclose(dataset.get_topological_view(), expected)
    np.testing.assert_allclose(dataset.get_recipe().transform(make_dataset(None).X), dataset.X)
    expected[..., [0, 2]] = IMAGES[..., [0, 2]]
    np.testing.assert_allclose(make_dataset(LeCunLCN((8, 6), 5, channels=1)).get_topological_view(), expected)


def test_an_interval_is_remapped():
    assert RemapInterval([0, 255], [-1, 1]).transform(np.array([[0, 127.5, 510]])).tolist() == [[-1, 0, 3]]


@pytest.mark.parametrize(
    ("make", "argument"),
    [
        (lambda: ExtractPatches((9, 2), 4), "patch_shape"),
        (lambda: LeCunLCN((6, 8)), "img_shape"),
        (lambda: LeCunLCN((8, 6), 4), "kernel_size"),
        (lambda: LeCunLCN((8, 6), channels=[3]), "channels"),
        (lambda: RemapInterval((1, 1), (0, 1)), "map_from"),
    ],
)
def test_a_mistake_names_its_argument(make, argument):
    with pytest.raises(InputError) as raised:
        make_dataset(make())
    assert raised.value.argument == argument
