"""Running all the blocks of a Llama-family model as one plan, when it decodes a token.

Each block's weights push the interpreter out of the caches, so Python runs several times more slowly between two blocks
than it does in a row. Here the model's loop only collects the calls of its blocks, which hand their input on as it is.
The last one then runs them all. So nothing may watch the values in between.
"""

from typing import Any

import torch
from torch import nn

from .._plan import plan
from .block import is_of_transformers, is_watched
from .llama import BlockCall, LlamaBlock, decoder_block
from .swap import is_eager

# Their loops pass the hidden states straight from one block to the next, with the keywords that they were given.
MODELS = {folder: block.replace("DecoderLayer", "Model") for folder, block in LlamaBlock.classes.items()}


@plan
def decoder_blocks(x: Any, arguments_of_each: int, *arguments: Any) -> Any:
    for start in range(0, len(arguments), arguments_of_each):
        x = decoder_block(x, *arguments[start : start + arguments_of_each])
    return x


class Stack:
    """The calls of the blocks in one pass."""

    def __init__(self, model: nn.Module) -> None:
        self.model, self.size = model, len(model.layers)
        self.calls: list[tuple[LlamaBlock, dict[str, Any]]] = []
        self.collects: bool | None = None

    def add(self, block: LlamaBlock, x: torch.Tensor, **options: Any) -> torch.Tensor:
        # Only now, as transformers adds its hooks for hidden states after ours has run.
        if self.collects is None:
            # A prompt gains little, and recording its plan would keep the intermediate results of every block.
            self.collects = is_eager((x,)) and x.shape[1] == 1 and self._is_unwatched()
        if not self.collects:
            return block.forward(x, **options)
        self.calls.append((block, options))
        if len(self.calls) < self.size:
            return x
        if (output := self._together(x)) is not None:
            return output
        for one, its_options in self.calls:
            x = one.forward(x, **its_options)
        return x

    def _is_unwatched(self) -> bool:
        has_hooks = any(is_watched(block) or block._forward_hooks for block in self.model.layers)
        return not (has_hooks or nn.modules.module._has_any_global_hook())

    def _together(self, x: torch.Tensor) -> torch.Tensor | None:
        arguments: list[Any] = []
        calls = []
        try:
            for index, (block, options) in enumerate(self.calls):
                calls.append(call := BlockCall(block, x, options))
                if call.is_shard or call.room is None or call.index != index:
                    return None
                arguments += call.arguments()
            x = decoder_blocks(x, len(arguments) // len(calls), *arguments)
        except (TypeError, ValueError):
            # As in `Swapped.forward`. The cache has not changed yet.
            return None
        for call in calls:
            call.commit()
        return x


def install(model: nn.Module) -> None:
    for part in model.modules():
        if is_of_transformers(part, MODELS) and _begin not in part._forward_pre_hooks.values():
            part.register_forward_pre_hook(_begin, with_kwargs=True)


def _begin(model: nn.Module, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if torch.compiler.is_compiling() or torch.is_grad_enabled() or "forward" in model.__dict__:
        return None
    # The last call runs the others, so the loop must reach every block. An early exit lowers `num_hidden_layers`.
    if len(model.layers) != model.config.num_hidden_layers:
        return None
    if not all(isinstance(block, LlamaBlock) for block in model.layers):
        return None
    return args, options | {"zendnnl_stack": Stack(model)}
