"""Freeze the publishers' tensor shapes, features and embeddings: python -m tests.convert.make_expected WEIGHTS

PYTHONPATH needs the checkouts of WeSpeaker, 3D-Speaker and pytorch_xvectors, and the packages speechbrain, hyperpyyaml
and torchaudio. WEIGHTS is 3D-Speaker's campplus_cn_en_common.pt.
"""

import gzip
import importlib.util
import json
import sys

import numpy as np
import torch
from hyperpyyaml import load_hyperpyyaml
from torchaudio.compliance import kaldi

from pyspk.features.frontend import Frontend
from pyspk.features.options import read_feature_conf
from tests.convert import published
from tests.helpers import ROOT

layouts, expected = {}, {}


def randomised(name, network):
    layouts[name] = {key: list(tensor.shape) for key, tensor in network.state_dict().items()}
    network.load_state_dict({key: published.random_tensor(key, shape) for key, shape in layouts[name].items()})
    return network.eval()


def freeze(name, features_of, embed, features_as=None, fewest_frames=0):
    """The functions take and give batches of one."""
    for clip, samples in published.clips().items():
        features = features_of(torch.from_numpy(samples).float()[None])
        if features.shape[1] >= fewest_frames:
            expected[f"{name}/{clip}"] = embed(features.clone()).flatten().numpy()
        if features_as and clip in ("short", "pause"):
            expected[f"features/{features_as}/{clip}"] = features[0].numpy()


def kaldi_fbanks(wave, **options):
    features = kaldi.fbank(wave, num_mel_bins=80, dither=0, **options)
    return (features - features.mean(dim=0))[None]


def wespeaker(name):
    # Its __init__ imports the whole toolkit.
    sys.modules["wespeaker"] = importlib.util.module_from_spec(importlib.util.find_spec("wespeaker"))
    config = published.wespeaker_config(name)
    module = {"Res": "resnet", "ECA": "ecapa_tdnn", "CAM": "campplus"}[config["model"][:3]]
    build = getattr(importlib.import_module(f"wespeaker.models.{module}"), config["model"])
    network = randomised(name, build(**config["model_args"]))

    def embed(features):
        outputs = network(features)
        return outputs[-1] if isinstance(outputs, tuple) else outputs

    freeze(name, lambda wave: kaldi_fbanks(wave, window_type="hamming"), embed, "wespeaker-ecapa")


def speechbrain(name):
    from speechbrain.nnet.pooling import StatisticsPooling

    StatisticsPooling._get_gauss_noise = lambda _, shape, device: torch.full(shape, 5e-5)
    parts, whole = load_hyperpyyaml(published.hyperparams(name)), torch.ones(1)
    network = randomised(name, parts["embedding_model"])

    def features_of(wave):
        return parts["mean_var_norm"](parts["compute_features"](wave / 32768), whole)

    freeze(name, features_of, lambda features: network(features, whole), name)


def speaker3d(real_weights):
    from speakerlab.models.campplus.DTDNN import CAMPPlus
    from speakerlab.models.ecapa_tdnn.ECAPA_TDNN import ECAPA_TDNN

    name, real = "3d-speaker-campplus", CAMPPlus(80, 192).eval()
    real.load_state_dict(torch.load(real_weights, weights_only=True, map_location="cpu"))
    freeze(name, lambda wave: kaldi_fbanks(wave / 32768), randomised(name, CAMPPlus(80, 512)), name)
    freeze("real-campplus", lambda wave: kaldi_fbanks(wave / 32768), real)
    ecapa = randomised("3d-speaker-ecapa", ECAPA_TDNN(80, **published.SMALL_ECAPA))
    freeze("3d-speaker-ecapa", lambda wave: kaldi_fbanks(wave / 32768), ecapa)


def pytorch_xvectors(name, class_name, layer):
    """Its features are Kaldi's, which other tests compare with pyspk's."""
    import models

    frontend = Frontend(read_feature_conf("mfcc", ROOT / "conf/mfcc.conf"), None, 300)
    network, outputs = randomised(name, getattr(models, class_name)(11, 0)), []
    getattr(network, layer).register_forward_hook(lambda module, inputs, output: outputs.append(output))

    def embed(features):
        network(features.mT, 0)
        return outputs[-1]

    freeze(name, lambda wave: torch.from_numpy(frontend.from_audio(wave.numpy()))[None], embed, fewest_frames=32)


def relation_module():
    import models

    module = randomised("relation-module", models.relation_relation_xvecTDNN())
    expected["relation-module"] = module(torch.from_numpy(np.hstack(published.RELATION_PAIRS))).flatten().numpy()


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for model in published.WESPEAKER:
        wespeaker(model)
    for model in published.SPEECHBRAIN:
        speechbrain(model)
    speaker3d(sys.argv[1])
    pytorch_xvectors("xvectors-xvector", "xvecTDNN", "fc1")
    pytorch_xvectors("xvectors-simple", "simpleTDNN", "fc1")
    pytorch_xvectors("xvectors-protonet", "proto_xvecTDNN", "fc4")
    pytorch_xvectors("xvectors-relation", "relation_encoder_xvecTDNN", "fc3")
    relation_module()
    published.LAYOUTS.write_bytes(gzip.compress(json.dumps(layouts).encode(), mtime=0))
    np.savez_compressed(published.EXPECTED, **expected)
