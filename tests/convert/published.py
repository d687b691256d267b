"""Models in their publishers' layouts, with seeded random weights."""

import argparse
import gzip
import json
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import torch
import yaml

from tests.helpers import write

HERE = Path(__file__).parent
LAYOUTS, EXPECTED = HERE / "layouts.json.gz", HERE / "expected.npz"
WESPEAKER = {
    "wespeaker-resnet34": ("ResNet34", {"embed_dim": 256, "pooling_func": "TSTP", "two_emb_layer": False}),
    "wespeaker-resnet34-two-layers": ("ResNet34", {"embed_dim": 64, "two_emb_layer": True}),
    "wespeaker-resnet50": ("ResNet50", {"embed_dim": 32}),
    "wespeaker-ecapa": ("ECAPA_TDNN_GLOB_c512", {"embed_dim": 192, "pooling_func": "ASTP"}),
    "wespeaker-ecapa-1024-local": ("ECAPA_TDNN_c1024", {"embed_dim": 192, "emb_bn": True}),
    "wespeaker-campplus": ("CAMPPlus", {"embed_dim": 512, "pooling_func": "TSTP"}),
}
SPEECHBRAIN = {
    "speechbrain-ecapa": (
        80,
        """ECAPA_TDNN.ECAPA_TDNN
    input_size: !ref <n_mels>
    channels: [1024, 1024, 1024, 1024, 3072]
    kernel_sizes: [5, 3, 3, 3, 1]
    dilations: [1, 2, 3, 4, 1]
    attention_channels: 128
    lin_neurons: 192""",
    ),
    "speechbrain-xvector": (
        24,
        """Xvector.Xvector
    in_channels: !ref <n_mels>
    activation: !name:torch.nn.LeakyReLU
    tdnn_blocks: 5
    tdnn_channels: [512, 512, 512, 512, 1500]
    tdnn_kernel_sizes: [5, 3, 3, 1, 1]
    tdnn_dilations: [1, 2, 3, 1, 1]
    lin_neurons: 512""",
    ),
}
SMALL_ECAPA = {"lin_neurons": 32, "channels": [64, 64, 64, 64, 192]}
PYTORCH_XVECTORS = ("xvectors-xvector", "xvectors-simple", "xvectors-protonet", "xvectors-relation")
MODELS = (*WESPEAKER, *SPEECHBRAIN, "3d-speaker-campplus", "3d-speaker-ecapa", *PYTORCH_XVECTORS)
RELATION_PAIRS = np.random.RandomState(0).standard_normal((2, 5, 512)).astype("f")


def clips():
    """int16, at 16 kHz. The long one ends in the middle of CAM++'s third segment."""
    rng = np.random.RandomState(0)

    def voice(seconds):
        time = np.arange(int(16000 * seconds)) / 16000
        buzz = np.sign(np.sin(2 * np.pi * (120 * time + 4 * np.sin(3 * time)))) * np.sin(2 * time + 0.3) ** 2
        return (3000 * buzz + rng.standard_normal(len(time)) * (2 + 900 * np.cos(5 * time) ** 4)).astype(np.int16)

    silence = np.zeros(2400, np.int16)
    faint = rng.randint(-1, 2, 1600).astype(np.int16)
    return {
        "short": voice(0.21),
        "pause": np.concatenate([voice(0.1), silence, faint, voice(0.1)]),
        "silence": np.tile(silence, 3),
        "long": voice(4.73),
    }


def random_tensor(name, shape):
    """Every batch norm gets a mean, variance, scale and shift of its own, or a wrong order of layers could pass."""
    rng = np.random.RandomState(zlib.crc32(name.encode()))
    if name.endswith("num_batches_tracked"):
        return torch.tensor(7)
    if len(shape) > 1:
        values = rng.uniform(-1, 1, shape) * np.sqrt(3 / np.prod(shape[1:]))
    elif name.endswith(("running_var", "weight")):
        values = rng.uniform(0.6, 1.5, shape)
    else:
        values = rng.uniform(-0.2, 0.2, shape)
    return torch.from_numpy(values.astype("f"))


@cache
def _layouts():
    return json.loads(gzip.decompress(LAYOUTS.read_bytes()))


def state_dict(model):
    return {name: random_tensor(name, shape) for name, shape in _layouts()[model].items()}


def wespeaker_config(model):
    name, arguments = WESPEAKER[model]
    fbank = {"num_mel_bins": 80, "frame_shift": 10, "frame_length": 25, "dither": 1.0}
    dataset = {"resample_rate": 16000, "fbank_args": fbank}
    return {"model": name, "model_args": {"feat_dim": 80, **arguments}, "dataset_args": dataset}


def hyperparams(model):
    bins, network = SPEECHBRAIN[model]
    return f"""n_mels: {bins}
compute_features: !new:speechbrain.lobes.features.Fbank
    n_mels: !ref <n_mels>
mean_var_norm: !new:speechbrain.processing.features.InputNormalization
    norm_type: sentence
    std_norm: False
embedding_model: !new:speechbrain.lobes.models.{network}
label_encoder: !new:speechbrain.dataio.encoder.CategoricalEncoder
pretrained_path: somewhere
paths:
    embedding_model: !ref <pretrained_path>/embedding_model.ckpt
"""


def speaker3d_config(model="speakerlab.models.ecapa_tdnn.ECAPA_TDNN.ECAPA_TDNN", mean_nor=True):
    features = {"n_mels": "<n_mels>", "sample_rate": "<sample_rate>", "mean_nor": mean_nor}
    return {
        "n_mels": 80,
        "sample_rate": 16000,
        "feature_extractor": {"obj": "speakerlab.process.processor.FBank", "args": features},
        "embedding_model": {"obj": model, "args": {"input_size": "<n_mels>", **SMALL_ECAPA}},
    }


def publish(model, folder):
    """Write the folder as its publisher would, and return the weights file."""
    content, folder = state_dict(model), Path(folder)
    if model in WESPEAKER:
        write(folder / "config.yaml", yaml.safe_dump(wespeaker_config(model)))
        content = {name: tensor.float() for name, tensor in content.items()} | {"projection.weight": torch.ones(9, 4)}
        name = "avg_model" if model == "wespeaker-resnet34" else "avg_model.pt"
    elif model in SPEECHBRAIN:
        write(folder / "hyperparams.yaml", hyperparams(model))
        write(folder / "classifier.ckpt", b"not read")
        name = "embedding_model.ckpt"
    elif model in PYTORCH_XVECTORS:
        parallel = {f"module.{name}": tensor for name, tensor in content.items()}
        content = {"model_state_dict": parallel}
        if model == "xvectors-relation":
            content = {"encoder_state_dict": parallel, "relation_state_dict": state_dict("relation-module")}
        content |= {"step": 309, "args": argparse.Namespace(featDim=30)}
        name = "models/xvec_preTrained/checkpoint_step309.tar"
    elif model == "3d-speaker-ecapa":  # As its training leaves it.
        write(folder / "config.yaml", yaml.safe_dump(speaker3d_config()))
        write(folder / "models/CKPT-EPOCH-5-00/embedding_model.ckpt", b"an earlier one")
        name = "models/CKPT-EPOCH-60-00/embedding_model.ckpt"
    else:
        name = "campplus_voxceleb.bin"
    path = write(folder / name, b"")
    torch.save(content, path, _use_new_zipfile_serialization=model not in PYTORCH_XVECTORS)
    return path


def onnx_embedder(path, names=("feats", "embs"), shape="B, T, 80", size=8, **metadata):
    """A convolution over 5 frames, ReLU and the mean. `graph_embedding` computes the same."""
    source, target = names
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 14]>
        embedder (float[{shape}] {source}) => (float[B, {size}] {target}) {{
            channels_first = Transpose <perm = [0, 2, 1]> ({source})
            hidden = Conv (channels_first, kernel)
            active = Relu (hidden)
            {target} = ReduceMean <axes = [2], keepdims = 0> (active)
        }}""")
    kernel = random_tensor("kernel", (size, int(shape.rpartition(" ")[2]), 5)).numpy()
    model.graph.initializer.append(onnx.numpy_helper.from_array(kernel, "kernel"))
    onnx.helper.set_model_props(model, metadata)
    return write(path, model.SerializeToString())


def graph_embedding(features, size=8):
    kernel = random_tensor("kernel", (size, features.shape[1], 5))
    return torch.conv1d(torch.from_numpy(features).T, kernel).relu().mean(dim=1).numpy()
