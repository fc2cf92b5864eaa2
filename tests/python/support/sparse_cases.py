"""Random sparse calls, and pruning as its definition states it."""

import torch
import torch.nn.functional as F

import sateen as st
from cases import LinearCase
from reference import product

HEIGHTS = [16, 32, 64, 128, 256]


def random_pattern(rng):
    if rng.random() < 0.2:
        return "2:4"
    m = rng.choice([4, 5, 5, 6, 6, 7, 7, 8, 8, 16, 32, 256, *rng.sample(range(4, 257), 3)])
    return f"{rng.choice(HEIGHTS)}:2:{m}"


def block_of(pattern):
    """V and M."""
    numbers = [int(each) for each in pattern.split(":")]
    return (1, 4) if len(numbers) == 2 else (numbers[0], numbers[2])


def with_random_mask(dense, pattern, device):
    """A sparse tensor on the device, and its dense matrix on the CPU."""
    sparse = st.sparse.prune(dense.cpu(), pattern, scores=torch.rand(dense.shape))
    return sparse.to(device), sparse.to_dense()


def _best(scores, count):
    order = scores.sort(dim=-1, descending=True, stable=True).indices
    return order[..., :count].sort().values


def reference_mask(scores, pattern):
    v, m = block_of(pattern)
    columns = scores.shape[-1]
    matrix = scores.float().nan_to_num(torch.inf, torch.inf, -torch.inf).reshape(-1, columns)
    groups = F.pad(matrix, (0, -columns % m), value=-torch.inf).unflatten(1, (-1, m))
    mask = torch.zeros(groups.shape, dtype=torch.bool)
    for block, block_mask in zip(groups.split(v), mask.split(v), strict=True):
        # Python's sum adds from the top row down, in float32.
        kept = _best(sum(block), 4).expand(len(block), -1, -1)
        block_mask.scatter_(2, kept.gather(2, _best(block.gather(2, kept), 2)), True)
    return mask.flatten(1)[:, :columns].reshape(scores.shape)


class _SparseCase(LinearCase):
    """A random layer, one of whose factors has a random pattern and mask."""

    factor: int

    def __repr__(self):
        return f"{self.sparse}; {super().__repr__()}"

    def choose_factors(self):
        super().choose_factors()
        values = [each and each.read() for each in self.inputs]
        self.sparse, values[self.factor] = with_random_mask(
            values[self.factor], random_pattern(self.rng), "cpu"
        )
        self.packed = self.packed and self.factor == 0
        return product(*values)

    def arguments(self):
        arguments = list(super().arguments())
        other = "numpy" if self.device == "cpu" else "cupy"
        framework = "torch" if self.tensors else other
        arguments[self.factor] = self.sparse.to(self.device, framework=framework)
        return arguments


class SparseInputCase(_SparseCase):
    factor = 0


class SparseWeightCase(_SparseCase):
    factor = 1
