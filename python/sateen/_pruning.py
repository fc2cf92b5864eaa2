"""From dense arrays to sparse tensors."""

from sateen import _core
from sateen._arrays import Array, adapter_for
from sateen._expr import pattern_text
from sateen._sparse_tensor import SparseTensor


def prune(dense: Array, pattern: str, scores: Array | None = None) -> SparseTensor:
    """Keeps the elements with the highest scores, in time linear in the array's size.

    A block keeps the four columns with the largest sums of scores, and each row its best two of
    them. Of equals the first wins, so all devices agree. GPU work is queued and not waited for.

    Args:
        dense: A NumPy, PyTorch or CuPy array with at least one axis and any strides.
        pattern: "2:4" or "V:2:M", such as "64:2:8".
        scores: A floating-point array of the same shape; by default the magnitudes.
    """
    adapter = adapter_for(dense, "prune", "dense")
    view = adapter.view(dense, "prune", "dense")
    if scores is not None:
        scores = adapter_for(scores, "prune", "scores").view(scores, "prune", "scores")
    return SparseTensor._make(
        _core.prune, adapter, view.gpu, view, pattern_text(pattern, "prune"), scores
    )


def from_dense(dense: Array, pattern: str) -> SparseTensor:
    """Compresses an array that already has the pattern's zeros, exactly. It waits for the GPU.

    Raises:
        ValueError: A block, which the message names, has too many non-zeros. -0.0 counts as zero.
    """
    adapter = adapter_for(dense, "from_dense", "dense")
    view = adapter.view(dense, "from_dense", "dense")
    text = pattern_text(pattern, "from_dense")
    return SparseTensor._make(_core.from_dense, adapter, view.gpu, view, text)
