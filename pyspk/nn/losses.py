"""The losses that a config can name, each with its keys. This module does not import torch."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field, JsonValue, NonNegativeFloat, PositiveFloat, PositiveInt

from pyspk.util.errors import UserError
from pyspk.util.registry import Entry, Registry

if TYPE_CHECKING:
    from torch import Tensor, nn

    from pyspk.nn.metric import Comparison


class Loss(Entry):
    @property
    def draws_groups(self) -> bool:
        """Whether a batch has several chunks of each of its speakers, and not single chunks."""
        return False

    def classifier(self, name: str, dim: int, speakers: int) -> "nn.Module | None":
        """A module from (outputs, labels, progress) to (loss, accuracy), if the loss has one."""
        return None

    def comparison(self, name: str, dim: int, relation: "nn.Module | None") -> "Comparison | None":
        """What `of_groups` compares with, if the loss is one over episodes. It may be a module that learns."""
        return None

    def of_groups(self, groups: "Tensor", supports: int, compare: Any, progress: float) -> tuple["Tensor", "Tensor"]:
        """(speakers, chunks, dim) -> loss and accuracy"""
        raise NotImplementedError


LOSSES = Registry("loss", Loss)


@LOSSES.register("none")
class NoLoss(Loss):
    """For an objective that needs no labels."""


@LOSSES.register("softmax")
class Softmax(Loss):
    def classifier(self, name: str, dim: int, speakers: int) -> "nn.Module":
        from pyspk.nn import classification

        return classification.Softmax(dim, speakers)


@LOSSES.register("am-softmax")
class AmSoftmax(Loss):
    margin_is_angle: ClassVar[bool] = False
    margin: NonNegativeFloat = 0.2
    margin_warmup: float = Field(default=0.3, ge=0, le=1)
    scale: PositiveFloat = 30.0
    sub_centres: int = Field(default=1, gt=0, le=100)

    def classifier(self, name: str, dim: int, speakers: int) -> "nn.Module":
        from pyspk.nn.classification import MarginSoftmax

        return MarginSoftmax(dim, speakers, self.margin_is_angle, **dict(self))


@LOSSES.register("aam-softmax")
class AamSoftmax(AmSoftmax):
    margin_is_angle: ClassVar[bool] = True


class OwnLoss(Loss):
    """A classifier or, if `episodic`, a module from (supports, queries, progress) to (loss, accuracy)."""

    options: dict[str, JsonValue] = Field(default_factory=dict)
    episodic: bool = False

    @property
    def draws_groups(self) -> bool:
        return self.episodic

    def classifier(self, name: str, dim: int, speakers: int) -> "nn.Module | None":
        from pyspk.nn.plugins import build_plugin

        return None if self.episodic else build_plugin(name, dim, speakers, **self.options)

    def comparison(self, name: str, dim: int, relation: "nn.Module | None") -> "Comparison | None":
        from pyspk.nn.plugins import build_plugin

        return build_plugin(name, dim, **self.options) if self.episodic else None

    def of_groups(self, groups: "Tensor", supports: int, compare: Any, progress: float) -> tuple["Tensor", "Tensor"]:
        return compare(groups[:, :supports], groups[:, supports:], progress)


@LOSSES.register("angular-prototypical")
class EpisodeLoss(Loss):
    """Queries are classified by their scaled cosine with each speaker's supports. Other group losses vary this."""

    @property
    def draws_groups(self) -> bool:
        return True

    def comparison(self, name: str, dim: int, relation: "nn.Module | None") -> "Comparison":
        from pyspk.nn.metric import ScaledCosine

        return ScaledCosine()

    def of_groups(self, groups: "Tensor", supports: int, compare: Any, progress: float) -> tuple["Tensor", "Tensor"]:
        from pyspk.nn.metric import episode_loss

        return episode_loss(groups, supports, compare)


@LOSSES.register("prototypical")
class Prototypical(EpisodeLoss):
    """The cosine's scale is learned, but hardly moves from `initial_scale` in a short training."""

    distance: Literal["euclidean", "cosine"] = "euclidean"
    initial_scale: PositiveFloat = 10.0
    all_pairs: bool = False

    def comparison(self, name: str, dim: int, relation: "nn.Module | None") -> "Comparison":
        from pyspk.nn.metric import ScaledCosine, negative_squared_distance

        return negative_squared_distance if self.distance == "euclidean" else ScaledCosine(self.initial_scale)

    def of_groups(self, groups: "Tensor", supports: int, compare: Any, progress: float) -> tuple["Tensor", "Tensor"]:
        from pyspk.nn.metric import all_pairs_loss, episode_loss

        return all_pairs_loss(groups, compare) if self.all_pairs else episode_loss(groups, supports, compare)


@LOSSES.register("softmax-prototypical")
class SoftmaxPrototypical(EpisodeLoss, Softmax):
    """The sum of both."""


@LOSSES.register("ge2e")
class Ge2e(EpisodeLoss):
    def of_groups(self, groups: "Tensor", supports: int, compare: Any, progress: float) -> tuple["Tensor", "Tensor"]:
        from pyspk.nn.metric import ge2e_loss

        return ge2e_loss(groups, compare)


@LOSSES.register("relation")
class Relation(EpisodeLoss):
    def comparison(self, name: str, dim: int, relation: "nn.Module | None") -> "Comparison":
        if relation is None:
            raise UserError("the relation loss needs a relation module: use steps/train_meta.sh --head relation.")
        return relation.forward  # Not the module, whose weights the network already holds.


@LOSSES.register("triplet")
class Triplet(EpisodeLoss):
    margin: NonNegativeFloat = 0.2

    def comparison(self, name: str, dim: int, relation: "nn.Module | None") -> "Comparison":
        from pyspk.nn.metric import cosine

        return cosine

    def of_groups(self, groups: "Tensor", supports: int, compare: Any, progress: float) -> tuple["Tensor", "Tensor"]:
        from pyspk.nn.metric import batch_triplet_loss

        return batch_triplet_loss(groups, self.margin)


@LOSSES.register("hard-triplet")
class HardTriplet(Loss):
    margin: NonNegativeFloat = 0.2
    history: int = Field(default=10, gt=0, le=1000)
    anchors: PositiveInt = 16
    triplets_per_anchor: PositiveInt = 2

    @property
    def draws_groups(self) -> bool:
        return True
