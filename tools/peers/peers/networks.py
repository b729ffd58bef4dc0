"""The distinct convolutions of some networks, as the sizes of rows."""

from .work import Sizes


def layer(side: int, inputs: int, outputs: int, window: int = 1, stride: int = 1, groups: int = 1) -> Sizes:
    return side, side, inputs, outputs, window, stride, groups


def bottlenecks(first_width: int, groups: int) -> list[Sizes]:
    """ResNet-50, or with groups ResNeXt-50."""
    layers, inputs = [layer(224, 3, 64, 7, 2)], 64
    for stage, side in enumerate((56, 28, 14, 7)):
        width, outputs, stride = first_width << stage, 256 << stage, 2 if stage else 1
        layers += [
            layer(side * stride, inputs, width),
            layer(side * stride, width, width, 3, stride, groups),
            layer(side * stride, inputs, outputs, 1, stride),
            layer(side, width, width, 3, 1, groups),
            layer(side, width, outputs),
            layer(side, outputs, width),
        ]
        inputs = outputs
    return layers


def mobilenet_v2() -> list[Sizes]:
    layers, side, inputs = (
        [layer(224, 3, 32, 3, 2), layer(112, 32, 32, 3, 1, 32), layer(112, 32, 16)],
        112,
        16,
    )
    for outputs, strides in (
        (24, (2, 1)),
        (32, (2, 1)),
        (64, (2, 1)),
        (96, (1, 1)),
        (160, (2, 1)),
        (320, (1,)),
    ):
        for stride in strides:
            width = 6 * inputs
            layers += [
                layer(side, inputs, width),
                layer(side, width, width, 3, stride, width),
                layer(side // stride, width, outputs),
            ]
            side, inputs = side // stride, outputs
    return [*layers, layer(side, inputs, 1280)]


def convnext_tiny() -> list[Sizes]:
    """Its other layers are linear."""
    stages = [(56, 96), (28, 192), (14, 384), (7, 768)]
    return [
        layer(224, 3, 96, 4, 4),
        *(layer(side, width, width, 7, 1, width) for side, width in stages),
        *(layer(side, width, 2 * width, 2, 2) for side, width in stages[:-1]),
    ]


LAYERS: dict[str, list[Sizes]] = {
    "resnet": bottlenecks(64, 1),
    "resnext": bottlenecks(128, 32),
    "mobilenet": mobilenet_v2(),
    "convnext": convnext_tiny(),
    "whisper": [(1, 3000, 80, 384, 3, 1, 1), (1, 3000, 384, 384, 3, 2, 1)],
}
NETWORKS = {name: list(dict.fromkeys(layers)) for name, layers in LAYERS.items()}
