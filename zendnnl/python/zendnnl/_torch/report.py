"""What `optimize` did to a model."""

import re
from collections import Counter
from dataclasses import dataclass, field

from torch import nn


@dataclass
class Report:
    """Which modules run in zendnnl, and which in PyTorch. Printing it gives a table.

    Attributes:
        replaced: By the name of each module: "block", "linear", "norm", "convolution", "pooling" or "attention".
        left: For each other module that has weights, and for attention that was not replaced, the reason.
        error: If it quantised, how much the model's output changed: the norm of the change over that of the output.
            It is None if there was no input to try.
        weight_errors: The same for the weights of each layer that it quantised.
    """

    replaced: dict[str, str] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)
    error: float | None = None
    weight_errors: dict[str, float] = field(default_factory=dict)

    def quantization(self) -> str:
        """The errors, in a sentence."""
        worst = max(self.weight_errors.values(), default=0.0)
        output = (
            "Pass example_inputs to measure the output."
            if self.error is None
            else f"The output changed by {self.error:.1%}."
        )
        return f"Quantised {len(self.weight_errors)} layers, whose weights changed by up to {worst:.1%}. {output}"

    def __str__(self) -> str:
        outcomes = [(name, f"zendnnl: {kind}") for name, kind in self.replaced.items()]
        outcomes += [(name, f"PyTorch: {reason}") for name, reason in self.left.items()]
        # The layers of a stack share a line.
        rows = Counter(
            (re.sub(r"(?<![^.])\d+(?![^.])", "*", name) or "(the model)", outcome)
            for name, outcome in outcomes
        )
        width = max((len(name) for name, _ in rows), default=0)
        lines = [f"{count:>4}  {name:<{width}}  {outcome}" for (name, outcome), count in rows.items()]
        return "\n".join([*lines, self.quantization()] if self.weight_errors else lines)


def report(model: nn.Module) -> Report:
    """What `optimize` did to this model."""
    if not isinstance(found := getattr(model, "_zendnnl_report", None), Report):
        raise ValueError("invalid model: expected one that zendnnl.optimize has returned, found another")  # noqa: TRY004
    return found
