"""Pruning 75% of a network's weights loses accuracy, and fine-tuning wins it back."""

import torch
from torch import nn

import sateen.torch


def spirals(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Points on five interleaved spirals, and the spiral of each."""
    labels, radii = torch.randint(5, (count,)), 0.1 + torch.rand(count)
    angles = labels * 2 * torch.pi / 5 + 5 * radii + 0.15 * torch.randn(count)
    return 3 * radii[:, None] * torch.stack([angles.cos(), angles.sin()], 1), labels


def train(model: nn.Module, steps: int) -> None:
    """An ordinary loop, which knows nothing of masks."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    model.train()
    for _ in range(steps):
        points, labels = spirals(128)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(points), labels)
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
    model.eval()


@torch.no_grad()
def accuracy(model: nn.Module) -> float:
    points, labels = held_out
    return float((model(points).argmax(1) == labels).float().mean())


torch.manual_seed(0)
held_out = spirals(4096)
hidden = [each for _ in range(3) for each in (nn.Linear(64, 64), nn.ReLU())]
model = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), *hidden, nn.Linear(64, 5))
train(model, 400)
dense = accuracy(model)

print(sateen.torch.sparsify(model, {"[246]": "64:2:8"}))
pruned = accuracy(model)

train(model, 400)
fast = sateen.torch.optimize(model, (held_out[0],))
fine_tuned = accuracy(fast)

print(f"\n{sateen.torch.report(fast)}\n")
print(f"dense {dense:.1%}, pruned {pruned:.1%}, fine-tuned {fine_tuned:.1%}")
