"""Tiny networks of transformers, built from configs and saved as a user's would be."""

import functools
import os
import tempfile

import torch

WORDS = "the film was good fine great bad dull poor and very".split()
SMALL = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


def make_tokenizer(library, marks=True):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    vocabulary = {word: number for number, word in enumerate(["<s>", "<pad>", "<unk>", *WORDS])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    if marks:
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return library.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", unk_token="<unk>")


def build(kind):
    import transformers as it

    text = {"vocab_size": 16, "max_position_embeddings": 20, "pad_token_id": 1, **SMALL}
    vision = {"image_size": 32, "patch_size": 8, **SMALL}
    cropping = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}
    return {
        "bert": lambda: (it.BertForSequenceClassification(it.BertConfig(**text)), make_tokenizer(it)),
        "roberta": lambda: (it.RobertaForMaskedLM(it.RobertaConfig(**text)), make_tokenizer(it)),
        "gpt2": lambda: (
            it.GPT2Model(it.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=2)),
            make_tokenizer(it, False),
        ),
        "t5": lambda: (
            it.T5Model(it.T5Config(vocab_size=16, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)),
            make_tokenizer(it),
        ),
        "dinov2": lambda: (it.Dinov2Model(it.Dinov2Config(**vision)), it.BitImageProcessorPil(**cropping)),
        "vit": lambda: (it.ViTForImageClassification(it.ViTConfig(**vision)), it.ViTImageProcessorPil(size=32)),
        "resnet": lambda: (
            it.ResNetModel(it.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])),
            it.ConvNextImageProcessorPil(size={"shortest_edge": 32}),
        ),
        "clip": lambda: (
            it.CLIPModel(it.CLIPConfig(text_config=text, vision_config=vision)),
            it.CLIPImageProcessorPil(**cropping),
        ),
    }[kind]()


_home = functools.cache(tempfile.TemporaryDirectory)


@functools.cache
def save_network(kind):
    """The folder of a network of this kind."""
    folder = os.path.join(_home().name, kind)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for part in build(kind):
            part.save_pretrained(folder)
    return folder
