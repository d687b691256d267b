"""Two-dimensional residual encoders: thin ResNets (He et al., 2016), and Deep Speaker's ResCNN (Li et al., 2017)."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from pyspk.nn.padding import MaskedModule, masked_mean, run_masked

BOTTLENECK_EXPANSION = 4
Stride = int | tuple[int, int]


def as_image(features: Tensor) -> Tensor:
    """(batch, time, features) -> (batch, 1, time, features), laid out channels last, which has the fastest kernels."""
    return features.unsqueeze(3).permute(0, 3, 1, 2)


def as_sequence(image: Tensor) -> Tensor:
    """(batch, channels, time, frequency) -> (batch, time, frequency * channels)"""
    return image.permute(0, 2, 3, 1).flatten(2)


class _PointwiseConv2d(nn.Conv2d):
    """With AVX-512 and under 16 channels, torch 2.13 corrupts memory in the gradient of a strided one."""

    def forward(self, image: Tensor) -> Tensor:
        if not (self.training and image.is_cpu):
            return super().forward(image)
        return nn.functional.conv2d(image[:, :, :: self.stride[0], :: self.stride[1]], self.weight)


def conv_norm(inputs: int, outputs: int, kernel: int, stride: Stride = 1) -> nn.Sequential:
    convolution = _PointwiseConv2d if kernel == 1 else nn.Conv2d
    return nn.Sequential(convolution(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


def _relu() -> nn.Module:
    return nn.ReLU(inplace=True)


def _clipped_relu() -> nn.Module:
    return nn.Hardtanh(0, 20)


class SqueezeExcitation(MaskedModule):
    def __init__(self, channels: int) -> None:
        super().__init__()
        narrow = max(channels // 8, 1)
        self.gate = nn.Sequential(nn.Linear(channels, narrow), nn.ReLU(), nn.Linear(narrow, channels), nn.Sigmoid())

    def forward(self, image: Tensor, mask: Tensor | None = None) -> Tensor:
        return image * self.gate(masked_mean(image, mask, (2, 3)))[:, :, None, None]


class ResidualBlock(MaskedModule):
    """Two 3x3 convolutions or, as a `bottleneck`, a narrow one between two of 1x1."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        stride: Stride,
        activation: Callable[[], nn.Module] = _relu,
        excite: bool = False,
        bottleneck: bool = False,
    ) -> None:
        super().__init__()
        if bottleneck:
            width = outputs // BOTTLENECK_EXPANSION
            layers = [conv_norm(inputs, width, 1), activation(), conv_norm(width, width, 3, stride), activation()]
            self.body = nn.Sequential(*layers, conv_norm(width, outputs, 1))
        else:
            layers = [conv_norm(inputs, outputs, 3, stride), activation()]
            self.body = nn.Sequential(*layers, conv_norm(outputs, outputs, 3))
        if excite:
            self.body.append(SqueezeExcitation(outputs))
        self.shortcut = nn.Identity() if (inputs, stride) == (outputs, 1) else conv_norm(inputs, outputs, 1, stride)
        self.activation = activation()

    def forward(self, image: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.activation(run_masked(self.body, image, mask) + self.shortcut(image))


class _ImageEncoder(MaskedModule):
    def __init__(self, layers: list[nn.Module], feature_dim: int, channels: int, stride: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.output_dim = channels * -(-feature_dim // stride)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """(batch, time, features) -> (batch, time / stride, output_dim)"""
        return as_sequence(run_masked(self.layers, as_image(features), mask))


class ResNet(_ImageEncoder):
    """`blocks` counts those of each stage. A stage after the first doubles the channels and strides by 2."""

    def __init__(self, feature_dim: int, channels: int, blocks: Sequence[int], bottleneck: bool, excite: bool) -> None:
        layers: list[nn.Module] = [conv_norm(1, channels, 3), _relu()]
        inputs = channels
        for stage, count in enumerate(blocks):
            outputs = (channels << stage) * (BOTTLENECK_EXPANSION if bottleneck else 1)
            for block in range(count):
                stride = 2 if stage and not block else 1
                layers.append(ResidualBlock(inputs, outputs, stride, _relu, excite, bottleneck))
                inputs = outputs
        super().__init__(layers, feature_dim, inputs, stride=2 ** (len(blocks) - 1))


class ResCnn(_ImageEncoder):
    def __init__(self, feature_dim: int, channels: int) -> None:
        layers: list[nn.Module] = []
        inputs = 1
        for width in (channels << stage for stage in range(4)):
            layers += [conv_norm(inputs, width, 5, stride=2), _clipped_relu()]
            layers += [ResidualBlock(width, width, 1, _clipped_relu) for _ in range(3)]
            inputs = width
        super().__init__(layers, feature_dim, inputs, stride=16)
