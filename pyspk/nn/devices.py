"""Choosing the device and the arithmetic."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pyspk.util.errors import UserError

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# The flags are global, so two threads at once would restore each other's.
_CUDNN_FLAGS = threading.RLock()


def choose_device(name: str = "auto") -> torch.device:
    """Under torchrun, each process takes the GPU of its local rank."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UserError(f"unknown device '{name}'. Use auto, cpu, cuda or cuda:N.") from None
    if device.type != "cuda":
        return device
    number = device.index if device.index is not None else int(os.environ.get("LOCAL_RANK", 0))
    if number >= torch.cuda.device_count():
        raise UserError(f"GPU {number} was asked for, but torch sees {torch.cuda.device_count()}.")
    return torch.device("cuda", number)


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
    """cuDNN would otherwise round float32 convolutions to TF32."""
    if device.type != "cuda":
        yield
        return
    with _CUDNN_FLAGS, torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep torch from starting OpenMP's threads, which a forked process would wait for in vain."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    """For loading a network inside someone else's program, whose random state it must not advance."""
    with one_thread(), torch.random.fork_rng(devices=[]):
        yield
