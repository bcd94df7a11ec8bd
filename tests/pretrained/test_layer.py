"""The layer gives what transformers itself does, and trains as it does in plain PyTorch."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import learnkit
from learnkit import InputError, Train
from learnkit.algorithms import SGD
from learnkit.datasets import DenseDesignMatrix, Digits, ImageFolder, TableDataset, TransformerDataset
from learnkit.layers import Pretrained, Softmax, TextEmbedding
from learnkit.models import MLP
from learnkit.termination import EpochCounter
from tests.datasets.test_image_folder import write_photos

TEXTS = ["good", "the film was very very dull and poor", "fine and great", "bad film"]


def fit(dataset, layer, epochs=1, source="features", **options):
    model = MLP([layer, Softmax(irange=0.5)], input_source=source)
    options = {"batch_size": 4, "termination_criterion": EpochCounter(epochs), **options}
    Train(dataset, model, SGD(0.5, **options)).main_loop()
    return model


def make_table():
    return TableDataset(pd.DataFrame({"review": TEXTS, "stars": [1, 0, 1, 0]}), "stars", text="review")


def average(module, tokens):
    states, mask = module(input_ids=tokens.input_ids, attention_mask=tokens.attention_mask)[0], tokens.attention_mask
    return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


@pytest.mark.parametrize("kind", ["bert", "roberta", "gpt2", "t5"])
def test_texts_get_the_librarys_own_features(kind, network):
    from transformers import AutoModel, AutoTokenizer

    module, tokenizer = AutoModel.from_pretrained(network(kind)), AutoTokenizer.from_pretrained(network(kind))
    module = module.encoder if kind == "t5" else module
    expected = torch.cat([average(module, tokenizer([text], return_tensors="pt")) for text in TEXTS])
    layer = Pretrained(network(kind))
    np.testing.assert_allclose(layer.encode(TEXTS), expected.detach(), atol=1e-5)
    assert np.isfinite(layer.encode(["", "good " * 100_000, "好\ud800"])).all()


@pytest.mark.parametrize("kind", ["dinov2", "vit", "resnet", "clip"])
def test_pictures_get_the_librarys_own_features(kind, network):
    from transformers import AutoImageProcessor, AutoModel

    rng = np.random.RandomState(0)
    pictures = [Image.fromarray(rng.randint(256, size=(3, 4, 3), dtype=np.uint8)) for _ in range(3)]
    pictures = [each.resize(size) for each, size in zip(pictures, [(120, 80), (80, 160), (40, 40)], strict=True)]
    for number, picture in enumerate(pictures):
        picture.save(f"{number}.png")
    module = AutoModel.from_pretrained(network(kind))
    pixels = AutoImageProcessor.from_pretrained(network(kind))(pictures, return_tensors="pt")
    outputs = getattr(module, "vision_model", module)(**pixels)
    expected = (outputs.last_hidden_state[:, 0] if kind == "vit" else outputs.pooler_output.flatten(1)).detach().numpy()
    found = Pretrained(network(kind)).encode(["0.png", "1.png", "2.png"])
    assert np.abs(found - expected).max() < 0.15 * np.abs(expected - expected.mean(0)).max()


def test_fine_tuning_takes_the_steps_of_plain_pytorch_at_a_scaled_rate(network, float64):
    from transformers import AutoModel, AutoTokenizer

    shutil.copytree(network("bert"), "bert")
    settings = json.loads(Path("bert/config.json").read_text())
    Path("bert/config.json").write_text(
        json.dumps(settings | {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0})
    )
    module = AutoModel.from_pretrained("bert").double()
    tokens = AutoTokenizer.from_pretrained("bert")(TEXTS, padding=True, return_tensors="pt")
    head = [
        each.detach().clone().requires_grad_()
        for each in fit(make_table(), Pretrained("bert"), 0, "review").y.parameters()
    ]
    optimizer = torch.optim.SGD([{"params": module.parameters(), "lr": 0.05}, {"params": head}], 0.5)
    for _ in range(3):
        optimizer.zero_grad()
        F.cross_entropy(average(module, tokens) @ head[0] + head[1], torch.tensor([1, 0, 1, 0])).backward()
        optimizer.step()
    learnkit.save("model.pkl", fit(make_table(), Pretrained("bert", lr_scale=0.1), 3, "review"))
    model = learnkit.load("model.pkl")
    torch.testing.assert_close(dict(model.h0.network.named_parameters()), dict(module.named_parameters()))
    expected = (average(module, tokens) @ head[0] + head[1]).softmax(1).detach()
    np.testing.assert_allclose(learnkit.predict(model, TEXTS)[["p_0", "p_1"]], expected, atol=1e-6)
    torch.testing.assert_close(model(TEXTS), expected)


@pytest.mark.parametrize("lr_scale", [0, 0.1])
def test_arrays_of_images_train_and_predict(lr_scale, network, passes):
    digits = Digits("valid")
    layer = Pretrained(network("resnet"), lr_scale)
    passes.clear()
    model = fit(digits, layer, 2, batch_size=100, monitoring_dataset=digits)
    assert lr_scale or sum(passes) <= len(digits)
    X = next(digits.iterator("sequential", 5, data_specs=(model.get_input_space(), "features")))
    images = digits.get_topological_view()[:5]
    for found in (learnkit.predict(model, digits.X[:5]), model(images).detach(), model(torch.tensor(images)).detach()):
        np.testing.assert_allclose(found, model(X).detach(), atol=1e-5)


def test_pictures_that_vary_are_encoded_afresh(network, passes):
    write_photos("photos", 4)
    layer = Pretrained(network("dinov2"))
    passes.clear()
    fit(ImageFolder("photos", crop=0.5), layer, 3)
    assert sum(passes) >= 3 * 8 and not layer.preparation.get_known()


def test_what_would_be_read_wrongly_is_refused(network):
    write_photos("photos", 2)
    bright = DenseDesignMatrix(topo_view=np.full((4, 8, 8, 3), 200.0), y=[0, 1, 0, 1], y_labels=2)
    for dataset, layer, source, message in [
        (bright, Pretrained(network("dinov2")), "features", "from 0 to 1, but these run from 200"),
        (TransformerDataset(ImageFolder("photos"), torch.sqrt), Pretrained(network("dinov2")), "features", "between"),
        (ImageFolder("photos"), Pretrained(network("bert")), "features", "takes texts"),
        (make_table(), Pretrained(network("dinov2")), "review", "takes grey or colour pictures"),
        (make_table(), Softmax(3), "review", "Texts are no numbers"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(dataset, layer, source=source)
    with pytest.raises(InputError, match="cannot be exported"):
        learnkit.analysis.export(fit(make_table(), TextEmbedding(2, 8), source="review"), "model.onnx")


def test_texts_and_paths_come_as_people_have_them(network):
    model = fit(make_table(), TextEmbedding(2, 64), 3, "review")

    def predict(X):
        return list(learnkit.predict(model, X).p_1)

    for content in ("good; film\nbad; film", "good film\nbad film", "good\n\nbad"):
        Path("new.csv").write_text(f"review\n{content}\n\n")
        assert predict("new.csv") == predict(content.split("\n")) == predict(pd.Series(content.split("\n")))
    for content in ("review\nWell, a good film", "id,review\n1,Well, a good film\n2,No, a bad one"):
        Path("new.csv").write_text(content)
        with pytest.raises(InputError, match="lack its quotes"):
            predict("new.csv")
    assert predict(["good \ud83d"]) == predict(["good ?"])
    write_photos("photos", 2)
    Path("photos/down/1.png").rename(os.fsdecode(b"photos/down/caf\xe9.png"))
    model = fit(ImageFolder("photos"), Pretrained(network("dinov2")))
    assert learnkit.predict(model, Path("photos/down").glob("*.png")).path[0].endswith("caf\\xe9.png")


def test_a_head_is_trained_first_and_then_the_network(network):
    first = fit(make_table(), Pretrained(network("bert")), 2, "review")
    second = MLP([Pretrained(network("bert"), 0.1), *first.layers[1:]], input_source="review")
    Train(make_table(), second, SGD(0.5, batch_size=4, termination_criterion=EpochCounter(1))).main_loop()
    assert not np.allclose(second.h0.encode(TEXTS), first.h0.encode(TEXTS), atol=1e-4)
    first.h0.lr_scale = 0.1
    with pytest.raises(InputError, match="built frozen"):
        Train(make_table(), first, SGD(0.5, termination_criterion=EpochCounter(1))).main_loop()


def test_no_code_of_a_network_is_run(network, monkeypatch):
    monkeypatch.setattr("transformers.modeling_utils.kernelize", lambda *args, **kwargs: Path("ran").touch())
    shutil.copytree(network("bert"), "own")
    Path("own/mine.py").write_text("open('ran', 'w').close()\nclass Model: pass")
    settings = json.loads(Path("own/config.json").read_text())
    settings |= {
        "auto_map": {"AutoModel": "mine.Model", "AutoConfig": "mine.Model"},
        "_attn_implementation": "own/mine",
    }
    Path("own/config.json").write_text(json.dumps(settings))
    layer = Pretrained("own")
    assert "mine" not in layer.preparation.network.settings
    np.testing.assert_array_equal(layer.encode(TEXTS), Pretrained(network("bert")).encode(TEXTS))
    Path("own/config.json").write_text(json.dumps(settings | {"model_type": "mine"}))
    with pytest.raises(InputError, match="never run"):
        Pretrained("own")
    assert not Path("ran").exists()


def test_a_network_that_cannot_be_had_or_is_not_whole_is_named(network, no_hub):
    shutil.copytree(network("bert"), "deep")
    settings = json.loads(Path("deep/config.json").read_text())
    Path("deep/config.json").write_text(json.dumps(settings | {"num_hidden_layers": 2}))
    for name, message in {
        "some/name": "not in the cache",
        "./no/such/folder": "neither",
        ".": "no network",
        "deep": "lack",
    }.items():
        with pytest.raises(InputError, match=message):
            Pretrained(name)


def test_hashed_words_are_the_sum_of_their_vectors_in_any_script():
    model = MLP([TextEmbedding(3, max_words=4)], input_space=learnkit.spaces.TextSpace())
    hashed = model.y.preparation
    sizes = {"": 0, "Good, GOOD": 4, "很好看": 5, "यह अच्छा है": 5, "a b c d e f": 7}
    rows = hashed(list(sizes))
    assert (rows >= 0).sum(1).tolist() == list(sizes.values()) and hashed.count_cut(list(sizes))[0] == 1
    expected = [model.y.W[row[row >= 0].long()].sum(0) / max(1, (row >= 0).sum()) ** 0.5 for row in rows]
    torch.testing.assert_close(model(list(sizes)), torch.stack(expected))
