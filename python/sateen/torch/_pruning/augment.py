"""Makes new inputs from scant ones. The teacher says what is right for them."""

from __future__ import annotations

import math

import torch
from torch.nn import functional

from sateen.torch._pruning.batches import Batch, mapped, tensors_in

_MOST_CHANNELS = 4
# Of a crop: its least share of the picture's area, and how far it is stretched.
_LEAST_AREA, _MOST_STRETCH = 0.2, 4 / 3
_MOST_TINT = 0.25


class Augmenter:
    def __init__(self) -> None:
        self._random = torch.Generator().manual_seed(0)
        self._earlier = torch.empty(0)

    def __call__(self, batch: Batch, share: float, device: torch.device) -> Batch:
        """Changes about `share` of the pictures, if the batch is pictures."""
        if pictures_in(batch) is None:
            return batch
        return mapped(lambda x: self._varied(x.to(device), share), batch)

    def _varied(self, x: torch.Tensor, share: float) -> torch.Tensor:
        draws = torch.rand(13, len(x), 1, 1, 1, generator=self._random).to(x.device)
        own = _tinted(_cropped(x.float(), draws[:5]), draws[5:8])
        other = (self._earlier if self._earlier.shape == x.shape else own).roll(1, 0)
        self._earlier = own
        mixed = torch.lerp(own, other, _share_of_other(x, draws[8:12]))
        return torch.where(draws[12] < share, mixed.to(x.dtype), x)


def pictures_in(batch: Batch) -> torch.Tensor | None:
    """Its one tensor, if that is [batch, channels, height, width]."""
    x, *others = tensors_in(batch) or [torch.empty(0)]
    are_pictures = x.ndim == 4 and x.shape[1] <= _MOST_CHANNELS < min(x.shape[2:])
    return x if are_pictures and x.is_floating_point() and not others else None


def _axes(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The pixels' centres across and down, from -1 to 1."""
    across, down = ((torch.arange(n, device=x.device) + 0.5) * 2 / n - 1 for n in x.shape[:1:-1])
    return across, down[:, None]


def _cropped(x: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
    side = (_LEAST_AREA + (1 - _LEAST_AREA) * draws[0]).sqrt()
    stretch = ((draws[1] - 0.5) * math.log(_MOST_STRETCH)).exp()
    width, height = (side * stretch).clamp(max=1), (side / stretch).clamp(max=1)
    across, down = _axes(x)
    across = across * width * (draws[2] - 0.5).sign() + (2 * draws[3] - 1) * (1 - width)
    down = down * height + (2 * draws[4] - 1) * (1 - height)
    grid = torch.stack([each[:, 0].expand_as(x[:, 0]) for each in (across, down)], -1)
    return functional.grid_sample(x, grid, "bicubic", "border", align_corners=False)


def _tinted(x: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
    """With other saturation, contrast and brightness."""
    changes = _MOST_TINT * (2 * draws - 1)
    x = x + changes[0] * (x - x.mean(1, keepdim=True))
    spread, mean = torch.std_mean(x, (1, 2, 3), keepdim=True)
    return x + changes[1] * (x - mean) + changes[2] * spread


def _share_of_other(x: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
    """A third of the pictures get a rectangle of another, and a third are blended with one."""
    across, down = _axes(x)
    side = (draws[1] / 2).sqrt()
    inside = ((across - 2 * draws[2] + 1).abs() < side) & ((down - 2 * draws[3] + 1).abs() < side)
    return torch.where(draws[0] < 1 / 3, inside.float(), (draws[0] < 2 / 3) * draws[1] / 2)
