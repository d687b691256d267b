"""The processes of one training under torchrun. With one process, nothing is communicated."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar, cast

import torch
from torch import distributed

from pyspk.jobs.ranks import rank_and_size, under_torchrun

T = TypeVar("T")
# The others wait while the leader estimates a projection. If it dies instead, torchrun stops them.
_LONGEST_WAIT = timedelta(days=1)


@dataclass(frozen=True)
class Ranks:
    """`host_group` exchanges Python values between the hosts, and is not under NCCL's timeout of ten minutes."""

    rank: int = 0
    size: int = 1
    host_group: distributed.ProcessGroup | None = None

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank. It is also a barrier."""
        if self.size == 1:
            return [value]
        values: list[T | None] = [None] * self.size
        distributed.all_gather_object(values, value, self.host_group)
        return cast(list[T], values)

    def from_leader(self, decide: Callable[[], T]) -> T:
        """Call `decide` on the leader alone, and give its answer to every rank."""
        return cast(T, self.gather(decide() if self.leads else None)[0])

    def share_buffers(self, module: torch.nn.Module) -> None:
        """Batch-norm statistics differ between ranks; the leader's are the model's."""
        for buffer in module.buffers() if self.size > 1 else ():
            distributed.broadcast(buffer, 0)


@contextmanager
def joined_ranks(device: torch.device) -> Iterator[Ranks]:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not under_torchrun() or rank_and_size()[1] == 1:
        yield Ranks()
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    host_group = distributed.new_group(backend="gloo", timeout=_LONGEST_WAIT)
    yield Ranks(distributed.get_rank(), distributed.get_world_size(), host_group)
    # Not after a failure: it would wait for ranks that are waiting for this one. torchrun stops those.
    distributed.destroy_process_group()
