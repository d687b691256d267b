"""Dropout whose probability follows a schedule."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class ScheduledDropout(nn.Module):
    """torch.compile would build the network again for each new number, so it gets the probability as a tensor."""

    kept_share: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("kept_share", torch.ones(()), persistent=False)
        self.is_used, self._probability = False, 0.0

    def set_probability(self, probability: float) -> None:
        self.is_used, self._probability = True, probability
        self.kept_share.fill_(1 - probability)

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.is_used):
            return values
        if torch.compiler.is_compiling():
            return values * ((torch.rand_like(values, dtype=torch.float32) < self.kept_share) / self.kept_share).to(
                values
            )
        return functional.dropout(values, self._probability)
