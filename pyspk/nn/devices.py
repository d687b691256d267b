"""Choosing the device and the arithmetic."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from pyspk.jobs.ranks import own_gpu
from pyspk.nn.gpus import has_nvidia_gpu
from pyspk.util.errors import UserError

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# The flags are global, so two threads at once would restore each other's.
_CUDNN_FLAGS = threading.RLock()


class UnusableGpuError(UserError):
    def __init__(self, cause: Exception) -> None:
        self.cause = str(cause).strip().partition("\n")[0].rstrip(".")
        super().__init__(
            f"torch {torch.__version__} cannot use the GPU: {self.cause}. Install the build of torch that fits the GPU "
            "and its driver (docs/performance.md), or set CUDA_VISIBLE_DEVICES= to use the CPU."
        )


def _working_gpu(index: int | None) -> torch.device:
    """A driver that is too old fails to start, and a GPU that the build has no code for fails at its first kernel."""
    try:
        torch.cuda.init()
        count = torch.cuda.device_count()
        number = own_gpu(count) if index is None else index
        if number >= count:
            raise UserError(f"GPU {number} was asked for, but torch sees {count}.")
        torch.ones(1, device=torch.device("cuda", number)).item()
    except (RuntimeError, AssertionError) as error:  # The second is that of a build without CUDA.
        raise UnusableGpuError(error) from None
    return torch.device("cuda", number)


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is the CPU only where there is no GPU. Ranks and jobs spread over the GPUs."""
    if name == "auto":
        name = "cuda" if has_nvidia_gpu() or torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UserError(f"unknown device '{name}'. Use auto, cpu, cuda or cuda:N.") from None
    return _working_gpu(device.index) if device.type == "cuda" else device


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """`auto` is bf16 where the hardware has it, fp16 on older GPUs, and fp32 on other processors."""
    if precision != "auto":
        return _DTYPES[precision]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


@contextmanager
def strict_float32(device: torch.device) -> Iterator[None]:
    """cuDNN would otherwise round float32 convolutions to TF32, and search for kernels at every new length."""
    if device.type != "cuda":
        yield
        return
    # `cudnn.flags()` reads the older setting `allow_tf32`, which raises once a program has used `fp32_precision`.
    cudnn: Any = torch.backends.cudnn
    with _CUDNN_FLAGS:
        saved = cudnn.benchmark, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
        cudnn.benchmark, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = False, "ieee", "ieee"
        try:
            yield
        finally:
            cudnn.benchmark, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = saved


@contextmanager
def at_most_threads(limit: int) -> Iterator[None]:
    """With 1, torch does not start OpenMP's threads, which a forked process would wait for in vain."""
    if (threads := torch.get_num_threads()) <= limit:
        yield
        return
    torch.set_num_threads(limit)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    """For loading a network inside the user's program: it starts no threads and advances no random state."""
    with at_most_threads(1), torch.random.fork_rng(devices=[]):
        yield
