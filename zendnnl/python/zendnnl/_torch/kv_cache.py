"""Appending to transformers' `DynamicCache` without copying it.

That cache concatenates, so each token copies all the earlier ones. Here a layer's keys and values are instead the start
of larger tensors. Whatever else changes them, such as a beam search, gives new tensors, which are then copied once.
"""

import functools
from typing import Any

import numpy
import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

# Room grows in steps of so many tokens, as each size needs a plan of its own.
STEP = 256


class Room:
    """The larger tensors of one layer."""

    def __init__(self, like: torch.Tensor, shape: tuple[int, int, int, int]) -> None:
        # Saving a view saves all of its storage, so none may be uninitialised.
        self.keys, self.values = like.new_zeros(shape), like.new_zeros(shape)
        self.batch, self.heads, self.capacity, self.size = shape
        self.length = 0
        # What the layer was last given. A copy of the cache has them too, and whichever appends first takes the room.
        self.views: tuple[Any, Any] = (None, None)

    def places(self, tokens: int) -> tuple[Any, Any]:
        """The slots of so many new tokens, and the length of each sequence with them."""
        return _places(self.batch, self.capacity, self.length, tokens)

    def commit(self, layer: DynamicLayer, tokens: int) -> None:
        """Shows the layer the tokens that have been written."""
        self.length += tokens
        self.views = layer.keys, layer.values = (
            self.keys.narrow(2, 0, self.length),
            self.values.narrow(2, 0, self.length),
        )


@functools.lru_cache(maxsize=4)
def _places(batch: int, capacity: int, length: int, tokens: int) -> tuple[Any, Any]:
    slots = numpy.arange(batch)[:, None] * capacity + numpy.arange(length, length + tokens)
    return slots.astype(numpy.int32).ravel(), numpy.full(batch, length + tokens, numpy.int32)


def plain_layer(cache: Any, index: int) -> DynamicLayer | None:
    """That layer of the cache, if it does nothing but grow."""
    if type(cache) is not DynamicCache or cache.offloading:
        return None
    while len(cache.layers) <= index and cache.layer_class_to_replicate is DynamicLayer:
        cache.layers.append(DynamicLayer())
    return (
        cache.layers[index]
        if index < len(cache.layers) and type(cache.layers[index]) is DynamicLayer
        else None
    )


def room_for(layer: DynamicLayer, x: torch.Tensor, heads: int, size: int) -> Room:
    """Room that starts with the layer's tokens, and has space for those of `x`."""
    batch, tokens, _ = x.shape
    room: Room | None = layer.__dict__.get("_zendnnl_room")
    if (
        room is not None
        and room.views[0] is layer.keys is not None
        and room.views[1] is layer.values
        and room.length + tokens <= room.capacity
        and (room.batch, room.keys.dtype) == (batch, x.dtype)
    ):
        return room

    length = layer.get_seq_length()
    if not layer.is_initialized:
        layer.lazy_initialization(x, x)
    if length and not layer.keys.shape == layer.values.shape == (batch, heads, length, size):
        raise ValueError("the cache is of another batch or model")
    room = layer._zendnnl_room = Room(
        x, (batch, heads, ((length + tokens) * 5 // 4 // STEP + 1) * STEP, size)
    )
    if length:
        room.keys[:, :, :length], room.values[:, :, :length], room.length = layer.keys, layer.values, length
    return room
