"""The learning rate of each part of a network. A part is named as in the weights file, and a rate of 0 freezes it."""

from torch import nn

from pyspk.nn.network import Network
from pyspk.training.config import LoopConfig, rates_by_part
from pyspk.util.errors import UserError, nearest

# Stands for every parameter outside the network, such as a classifier's.
LOSS_PART = "loss"
AFTER_POOLING = ("dense", "relation")


class PartRates:
    """The most specific name decides. A parameter that was built frozen stays so, unless a name covers it."""

    def __init__(self, network: Network, config: LoopConfig) -> None:
        self._network, self._config, self._rates = network, config, rates_by_part(config.part_rates)
        modules = [name for name, _ in network.named_modules() if name]
        known = [LOSS_PART, *modules, *(name for name, _ in network.named_parameters())]
        for part in self._rates:
            is_absent_here = (
                getattr(network, part, "") is None
            )  # Such as `relation`, in a block that a protonet shares.
            if part not in known and not is_absent_here:
                raise UserError(f"part_rates: the network has no part '{part}'. {nearest(part, [LOSS_PART, *modules])}")

    def _rate(self, name: str, learns_by_default: bool = True) -> float:
        path = name.split(".")
        for length in range(len(path), 0, -1):
            if (part := ".".join(path[:length])) in self._rates:
                return self._rates[part]
        is_frozen = self._config.freeze_frames and path[0] not in AFTER_POOLING
        return self._config.learning_rate if learns_by_default and not is_frozen else 0

    def apply(self, objective: nn.Module) -> dict[nn.Parameter, float]:
        """Freeze the parameters whose rate is 0, and return the rates of the others."""
        names = {parameter: name for name, parameter in self._network.named_parameters()}
        loss_rate, rates = self._rates.get(LOSS_PART, self._config.learning_rate), {}
        for parameter in objective.parameters():
            if parameter in names:
                rate = self._rate(names[parameter], parameter.requires_grad)
            else:
                rate = loss_rate if parameter.requires_grad else 0
            parameter.requires_grad_(rate > 0)
            if rate:
                rates[parameter] = rate
        if not rates:
            raise UserError("every part is frozen, so nothing would learn. Give one a rate in part_rates.")
        return rates

    def frozen_modules(self) -> list[nn.Module]:
        """Those that stay in eval mode after `apply`, and so keep their batch-norm statistics and drop nothing."""
        frozen = []
        for name, module in self._network.named_modules():
            learns = [parameter.requires_grad for parameter in module.parameters()] or [self._rate(name) > 0]
            is_norm = isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d)
            if not any(learns) or (is_norm and self._config.freeze_norms):
                frozen.append(module)
        return frozen
