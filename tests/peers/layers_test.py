"""The layers, the optimisers and the files against PyTorch's, and GPT-2 against transformers'."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from comparing import DEVICES, SEEDS, Draw, assert_close, inputs_like, on_each_device

import kiln.engine as ke
from kiln.engine import nn

GPT = Path(__file__).resolve().parents[2] / "examples/gpt.py"

# The shapes of the arguments, and the formula for Kiln and for PyTorch.
LAYERS = {
    "activations": (
        "mn",
        lambda x: ke.stack(
            [nn.relu(x), nn.leaky_relu(x), nn.elu(x), nn.silu(x), nn.gelu(x), nn.gelu(x, "tanh")]
        ),
        lambda x: torch.stack(
            [
                F.relu(x),
                F.leaky_relu(x),
                F.elu(x),
                F.silu(x),
                F.gelu(x),
                F.gelu(x, approximate="tanh"),
            ]
        ),
    ),
    "layer_norm": ("bmn mn mn", nn.layer_norm, lambda x, g, b: F.layer_norm(x, g.shape, g, b)),
    "rms_norm": ("bn n", nn.rms_norm, lambda x, g: F.rms_norm(x, g.shape, g, 1e-6)),
    "causal attention": (
        "bhqd bhkd bhkv",
        lambda *qkv: nn.attention(*qkv, causal=True),
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True),
    ),
    "masked attention": (
        "bhqd bh2d bh2v ?b1q2",
        lambda q, k, v, mask: nn.attention(q, k, v, mask=mask, scale=0.3),
        lambda q, k, v, mask: F.scaled_dot_product_attention(q, k, v, mask, scale=0.3),
    ),
    "cross_entropy": (
        "b9n #b9 ?b9",
        lambda x, y, skip: nn.cross_entropy(x, ke.where(skip, -100, y)),
        lambda x, y, skip: F.cross_entropy(x.mT, torch.where(skip, -100, y)),
    ),
    "cross_entropy of probabilities": (
        "bn bn",
        lambda x, y: nn.cross_entropy(x, nn.softmax(y)),
        lambda x, y: F.cross_entropy(x, y.softmax(-1)),
    ),
    "transposed convolution": (
        "n445 4323",
        lambda x, w: ke.conv2d_transpose(
            x, w, stride=(2, 3), padding=1, extra=(1, 0), dilation=2, groups=2
        ),
        lambda x, w: F.conv_transpose2d(x, w, None, (2, 3), 1, (1, 0), 2, 2),
    ),
    "average without the padding": (
        "nc67",
        lambda x: ke.avg_pool2d(x, (3, 2), stride=2, padding=1, count_include_pad=False),
        lambda x: F.avg_pool2d(x, (3, 2), 2, 1, count_include_pad=False),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_and_its_gradients_agree(name):
    shapes, ours, theirs = LAYERS[name]
    run = None
    for seed in SEEDS:
        draw = Draw(name, seed)
        arrays = [draw(text) for text in shapes.split()]
        tensors = [torch.tensor(it, requires_grad=it.dtype == float) for it in arrays]
        value = theirs(*tensors)
        value.sin().sum().backward()
        expected = [value.detach(), *(it.grad for it in tensors if it.requires_grad)]
        if run is None:
            inputs = inputs_like(arrays)
            y = ours(*inputs)
            reals = [it for it in inputs if it.dtype == float]
            run = on_each_device(inputs, [y, *ke.grad(ke.sin(y).sum(), reals)])
        for device, results in run(*arrays).items():
            for which, pair in enumerate(zip(results, expected, strict=True)):
                assert_close(*pair, 1e-9, f"result {which} on {device}, with seed {seed}")


@pytest.mark.parametrize(
    ("optimiser", "peer", "options"),
    [
        (nn.sgd, torch.optim.SGD, {}),
        (nn.sgd, torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        (nn.adamw, torch.optim.AdamW, {"betas": (0.8, 0.9), "weight_decay": 0.1}),
    ],
)
@pytest.mark.parametrize("device", DEVICES)
def test_training_with_batch_norm_follows_pytorch_s(optimiser, peer, options, device):
    draw = Draw("training", 0)
    start = [draw("c233"), draw("c"), draw("c")]
    weights, tensors = (
        list(map(ke.parameter, start)),
        [torch.tensor(it, requires_grad=True) for it in start],
    )
    running = [np.zeros(len(start[1])), np.ones(len(start[1]))]
    ours, theirs = list(map(ke.parameter, running)), list(map(torch.tensor, running))

    x = ke.input("x", float, 4)
    features = ke.conv2d(x, weights[0])
    y, updates = nn.batch_norm(features, *weights[1:], *ours)
    updates |= optimiser(weights, ke.grad(ke.sin(y).mean(), weights), 0.05, **options)
    step = ke.compile([x], updates=updates, device=device, check=True)
    stepper = peer(tensors, 0.05, **options)
    for _ in range(4):
        images = draw("n255")
        step(images)
        stepper.zero_grad()
        F.batch_norm(
            F.conv2d(torch.tensor(images), tensors[0]), *theirs, *tensors[1:], True
        ).sin().mean().backward()
        stepper.step()

    infer = ke.compile([x], nn.batch_norm(features, *weights[1:], *ours, training=False)[0])
    expected = F.batch_norm(F.conv2d(torch.tensor(images), tensors[0]), *theirs, *tensors[1:])
    assert_close(infer(images), expected.detach(), 1e-9, "after training")


def test_files_pass_to_and_from_the_safetensors_library(tmp_path):
    names = "bool uint8 int16 int64 float16 bfloat16 float32 float64 complex64".split()
    tensors = {name: torch.arange(6).reshape(2, 3).to(getattr(torch, name)) for name in names}
    safetensors.torch.save_file(tensors, tmp_path / "theirs", {"format": "pt"})
    arrays = ke.load(tmp_path / "theirs")
    assert {name: it.dtype.name for name, it in arrays.items()} == {name: name for name in names}
    ke.save(tmp_path / "ours", {name: it.T for name, it in arrays.items()})
    for name, tensor in safetensors.torch.load_file(tmp_path / "ours").items():
        assert torch.equal(tensor, tensors[name].T)


def test_distilgpt2_gives_the_logits_and_the_text_that_transformers_does():
    import transformers

    specification = importlib.util.spec_from_file_location("gpt", GPT)
    example = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(example)
    folder = example.folder_of("distilbert/distilgpt2")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    peer = transformers.GPT2LMHeadModel.from_pretrained(folder)

    ids = torch.tensor([tokenizer.encode(example.TEXT.decode() * 2)])
    tokens, model = ke.input("tokens", int, 2), example.published(folder)
    logits = ke.compile([tokens], model.logits(model.features(tokens)))(ids)
    assert np.abs(logits - peer(ids).logits.detach().numpy()).max() < 1e-3

    prompt = "A kiln is"
    continued = peer.generate(
        torch.tensor([tokenizer.encode(prompt)]), max_new_tokens=12, do_sample=False
    )
    command = [sys.executable, GPT, "--model", folder, "--prompt", prompt, "--tokens", "12"]
    assert subprocess.check_output(command, text=True) == tokenizer.decode(continued[0]) + "\n"
