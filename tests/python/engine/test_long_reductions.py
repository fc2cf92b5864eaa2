"""On the CPU, threads share a reduction that has few results."""

import pytest
import torch

from sateen.torch import build
from torch_engines import Model


@pytest.mark.parametrize("reduce", [torch.sum, torch.mean, torch.amax, torch.amin])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((3001, 72), (0,)), ((2, 57, 59, 300), (1, 2)), ((3, 70001), (1,)), ((301, 997), (0, 1))],
)
def test_every_term_counts_once_on_any_number_of_threads(reduce, shape, axes, set_threads):
    x = torch.randn(shape) + 1
    engine = build(Model(lambda self, x: reduce(x * 2, axes)), x)
    results = []
    for threads in (1, 2, 5):
        set_threads(threads)
        results.append(engine(x))
    torch.testing.assert_close(results[0], reduce(x.double() * 2, axes).float())
    assert all(torch.equal(each, results[0]) for each in results)
    for place in (0, x.numel() // 2, -1):
        spoilt = x.clone()
        spoilt.view(-1)[place] = torch.nan
        assert torch.equal(engine(spoilt).isnan(), reduce(spoilt, axes).isnan())


def test_a_product_that_starts_with_zero_does_not_overflow():
    x = torch.full((3000, 3), 3.0)
    x[0] = 0
    assert build(Model(lambda self, x: x.prod(0)), x)(x).tolist() == [0, 0, 0]
