import subprocess
import sys

PROGRAM = """
import torch
from pyspk.nn.devices import strict_float32

cudnn = torch.backends.cudnn
for setting in ("pass", "cudnn.benchmark = True", "torch.backends.fp32_precision = cudnn.rnn.fp32_precision = 'ieee'"):
    exec(setting)
    before = cudnn.benchmark, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    with strict_float32(torch.device("cuda")):
        assert (cudnn.benchmark, cudnn.conv.fp32_precision) == (False, "ieee")
    assert (cudnn.benchmark, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == before
"""


def test_strict_float32_restores_a_programs_own_settings():
    """They are global and need no GPU, so they are changed in a process of their own."""
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
