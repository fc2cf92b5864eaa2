"""Reorders an MLP's hidden channels, so that its patterns keep more. The function is unchanged."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import torch
from torch import nn

from sateen._found_pattern import found_pattern
from sateen.torch._pruning.batches import Batch
from sateen.torch._pruning.selection import block_shape, weight_of
from sateen.torch._pruning.survey import Hidden, survey_of_mlps

_SURVEYED_BATCHES = 4
# In each round, groups of columns trade in pools of this many, which keeps the time linear.
_ROUNDS, _POOL, _TRADES = 48, 64, 6


def hidden_orders(
    model: nn.Module, patterns: Mapping[nn.Module, str], batches: Sequence[Batch]
) -> dict[Hidden, torch.Tensor]:
    """A better order for the channels of each MLP that is pruned on both sides."""
    survey = survey_of_mlps(model, patterns, batches[:_SURVEYED_BATCHES])
    if survey is None:
        return {}
    owners = Counter(id(x) for module in model.modules() for x in module.parameters(False))
    # A weight that these batches did not reach may read the channels on another path.
    unused = (x for x in (*model.parameters(), *model.buffers()) if id(x) not in survey.used)
    doubtful = {size for x in unused if not nn.parameter.is_lazy(x) for size in x.shape}

    def is_free(hidden: Hidden) -> bool:
        layers = *hidden.writers, *hidden.readers
        return (
            len(set(layers)) == len(layers)
            and len(weight_of(hidden.writers[0])) not in doubtful
            and all(x.bias is None or owners[id(x.bias)] == 1 for x in hidden.writers)
            and not any(hasattr(x, "sparsity") or found_pattern(weight_of(x)) for x in layers)
            and len({patterns[x] for x in hidden.readers}) == 1
        )

    def saliency(layer: nn.Module) -> torch.Tensor:
        scores = weight_of(layer).float().square() * survey.squares[layer]
        return (scores / scores.sum()).nan_to_num(0, 0, 0)

    return {
        hidden: best_order(
            torch.cat([saliency(x) for x in hidden.readers]),
            patterns[hidden.readers[0]],
            [(saliency(x), patterns[x]) for x in hidden.writers],
        )
        for hidden in filter(is_free, survey.mlps())
    }


def reorder(hidden: Hidden, order: torch.Tensor) -> None:
    views = [weight_of(x) for x in hidden.writers] + [weight_of(x).T for x in hidden.readers]
    views += [x.get_parameter("bias").detach() for x in hidden.writers if x.bias is not None]
    for view in views:
        with torch.inference_mode(view.is_inference()):
            view.copy_(view[order])


def best_order(
    reader: torch.Tensor, pattern: str, writers: Sequence[tuple[torch.Tensor, str]]
) -> torch.Tensor:
    """Maximises the saliency that is kept of the reader's columns and of the writers' rows.

    Each round takes one channel out of every group, works out what each would add to each other
    group, and lets pairs of groups swap theirs.
    """
    v, m = block_shape(pattern)
    # A V:2:M block keeps four columns by their sums, and a 2:4 row two.
    columns, keep = (_block_sums(reader, v).T, 4) if m > 4 else (reader.T, 2)
    columns, order = columns.contiguous(), torch.arange(len(columns), device=reader.device)
    groups, random = len(order) // m, torch.Generator().manual_seed(0)
    pool = min(groups, _POOL)
    for _ in range(_ROUNDS if groups > 1 else 0):
        chosen = torch.randperm(groups, generator=random)[: groups // pool * pool].view(-1, pool, 1)
        shifts = torch.randint(m, chosen.shape, generator=random)
        places = (chosen * m + (shifts + torch.arange(m)) % m).to(order.device)
        taken, staying = places[..., 0], columns[order[places[..., 1:]]]
        # A channel adds max(x - bar, 0). The part of that which is linear is the same in any order.
        bar = staying.topk(keep, dim=2).values[:, :, -1]
        gains = torch.cdist(bar, columns[order[taken]], p=1) / 2
        for scores, their_pattern in writers:
            rows, width = block_shape(their_pattern)
            if width > 4:
                kept = _kept_columns(_block_sums(scores[order], rows), width)
                gains += kept[taken // rows] @ scores[order[taken]].mT
        order[taken] = order[taken].gather(1, _swapped(gains))
    return order


def _block_sums(scores: torch.Tensor, rows: int) -> torch.Tensor:
    padded = nn.functional.pad(scores, (0, 0, 0, -len(scores) % rows))
    return padded.view(-1, rows, scores.shape[1]).sum(1)


def _kept_columns(sums: torch.Tensor, m: int) -> torch.Tensor:
    groups = nn.functional.pad(sums, (0, -sums.shape[1] % m)).view(len(sums), -1, m)
    kept = torch.zeros_like(groups).scatter_(2, groups.topk(4).indices, 1)
    return kept.flatten(1)[:, : sums.shape[1]]


def _swapped(gains: torch.Tensor) -> torch.Tensor:
    """The channel for each place, by [pool, place, channel]. Places that want each other's swap."""
    places = torch.arange(gains.shape[1], device=gains.device).expand(len(gains), -1)
    held = places
    for _ in range(_TRADES):
        now = gains.gather(2, held[:, None].expand_as(gains))
        change = now - now.diagonal(dim1=1, dim2=2)[..., None]
        gain, partner = (change + change.mT).max(2)
        is_mutual = (gain > 0) & (partner.gather(1, partner) == places)
        held = held.gather(1, partner.where(is_mutual, places))
    return held
