"""Rounding a layer's weights, of [outputs, inputs], to integers in groups."""

import torch
from torch import nn

from .._quantize import quantize
from .._weights import PackedWeights

GROUP = 32
# Rows are taken in pieces of about so many weights, which stay in cache.
PIECE = 1 << 18
# The shares of a group's range that the search for its grid starts from.
CLIPS = (1.0, 0.9, 0.8)
# The share of its mean that is added to the diagonal of the inputs' covariance, which a small sample leaves singular.
DAMPING = 0.05


def _groups(rows: torch.Tensor) -> torch.Tensor:
    """As float32 [rows, groups, GROUP]. A short last group repeats its last value."""
    if not rows.isfinite().all():
        raise ValueError("invalid weights: expected finite numbers to quantise, found NaN or an infinity")
    padded = nn.functional.pad(rows.float()[None], (0, -rows.shape[1] % GROUP), mode="replicate")
    return padded.reshape(len(rows), -1, GROUP)


def _pieces(weight: torch.Tensor) -> list[torch.Tensor]:
    return list(weight.split(max(PIECE // weight.shape[1], 1)))


def _scale(steps: torch.Tensor) -> torch.Tensor:
    return steps.clamp(min=torch.finfo(torch.bfloat16).tiny).bfloat16()


def to_int8(weight: torch.Tensor) -> PackedWeights:
    """To the nearest, with the largest magnitude in each group as 127."""
    scales = torch.cat([_scale(_groups(rows).abs().amax(2) / 127) for rows in _pieces(weight)])
    return PackedWeights(quantize(weight, scales, group_size=GROUP), scales=scales, group_size=GROUP)


def to_int4(weight: torch.Tensor, inputs: torch.Tensor | None = None) -> PackedWeights:
    """Each group gets the grid of 16 values with the least squared error.

    With a sample of the layer's inputs, of [tokens, inputs], it is the error of the outputs that is kept small instead.
    """
    covariance = None if inputs is None else _covariance(inputs.float())
    importance = _groups(
        torch.ones(1, weight.shape[1]) if covariance is None else covariance.diagonal()[None]
    )
    grids = [_grid(_groups(rows), importance) for rows in _pieces(weight)]
    scales, offsets = (torch.cat(table) for table in zip(*grids))
    group_of = torch.arange(weight.shape[1]) // GROUP
    if covariance is None:
        quants = _nearest(weight.float(), scales[:, group_of].float(), offsets[:, group_of].float())
    else:
        quants = _with_feedback(weight, scales, offsets, group_of, covariance)
    nibbles = quants.to(torch.uint8)
    pairs = nibbles[:, 0::2] | nibbles[:, 1::2] << 4
    return PackedWeights(pairs, format="u4", scales=scales, offsets=offsets, group_size=GROUP)


def _covariance(inputs: torch.Tensor) -> torch.Tensor:
    covariance = inputs.T @ inputs
    covariance /= covariance.diagonal().mean().clamp(min=torch.finfo(torch.float32).tiny)
    covariance.diagonal().add_(DAMPING)
    return covariance


def _nearest(values: torch.Tensor, scales: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    return (values - offsets).div_(scales).round_().clamp_(0, 15)


def _grid(groups: torch.Tensor, importance: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """From each start, rounds the values, and fits a line through them by weighted least squares. The best line wins."""

    def mean(values: torch.Tensor) -> torch.Tensor:
        return (values * shares).sum(2, keepdim=True)

    shares = importance / importance.sum(2, keepdim=True)
    (least, greatest), centre = groups.aminmax(dim=2, keepdim=True), mean(groups)
    lines = []
    for clip in CLIPS:
        span = (greatest - least) * clip
        quants = _nearest(groups, _scale(span / 15).float(), (least + greatest - span) / 2)
        spread = quants - mean(quants)
        scale = _scale(mean(spread * groups) / mean(spread.square()).clamp(min=1e-6)).float()
        offset = (centre - scale * mean(quants)).bfloat16().float()
        lines.append(
            torch.cat(
                [mean((_nearest(groups, scale, offset) * scale + offset - groups).square()), scale, offset], 2
            )
        )
    all_lines = torch.stack(lines)
    best = all_lines.take_along_dim(all_lines[..., :1].argmin(0, keepdim=True), 0)[0].bfloat16()
    return best[..., 1], best[..., 2]


def _with_feedback(
    weight: torch.Tensor,
    scales: torch.Tensor,
    offsets: torch.Tensor,
    group_of: torch.Tensor,
    covariance: torch.Tensor,
) -> torch.Tensor:
    """The method of GPTQ: the inputs are rounded in turn, the largest first, and those that are left make up for each."""
    order = covariance.diagonal().argsort(descending=True)
    # With the order reversed, one factorisation gives the upper Cholesky factor of the inverse.
    factor = torch.linalg.cholesky(covariance[order.flip(0)][:, order.flip(0)]).flip(0, 1)
    feedback = torch.linalg.solve_triangular(factor, torch.eye(len(order)), upper=True)
    feedback /= feedback.diagonal()[:, None].clone()

    # A row for each input. It becomes its own rounding error, once it has been rounded.
    pending, groups = weight.T[order].float().contiguous(), group_of[order].tolist()
    grids = list(zip(scales.T.float().contiguous(), offsets.T.float().contiguous()))
    quants = []
    for start in range(0, len(order), GROUP):
        # The errors of all the earlier batches, in one product.
        batch = slice(start, start + GROUP)
        rows = pending[batch].addmm_(feedback[:start, batch].T, pending[:start], alpha=-1)
        for row, group, shares in zip(rows, groups[batch], feedback[batch, batch].triu(1)):
            scale, offset = grids[group]
            quants.append(_nearest(row, scale, offset))
            rows.addr_(shares, row.sub_(offset).addcmul_(quants[-1], scale, value=-1).clone(), alpha=-1)
    return torch.stack(quants)[order.argsort()].T
