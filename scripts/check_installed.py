"""Checks that the installed package is complete and needs nothing but NumPy.

Its argument is an engine file that computes relu(x @ x.mT).
"""

import importlib.metadata
import importlib.util
import sys
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import sateen

package = Path(sateen.__file__).resolve().parent
assert "site-packages" in package.parts, f"{package} is not an installed copy"
assert importlib.util.find_spec("torch") is None, "the environment should hold NumPy alone"
assert sateen.__version__ == importlib.metadata.version("sateen")
for name in ("py.typed", "_core.pyi"):
    assert (package / name).is_file(), f"{name} is missing from the package"
for line in Path("/proc/self/maps").read_text().splitlines():
    if "libhwy" in line or "libgomp" in line:
        assert str(package) in line, f"a library is not the package's own: {line}"

rng = np.random.default_rng(0)
x, w, images, filters = (
    rng.standard_normal(shape, dtype=np.float32)
    for shape in [(3, 5, 64), (128, 64), (2, 8, 9, 9), (16, 8, 3, 3)]
)
sparse = sateen.sparse.prune(w, "64:2:8")
quantized = sateen.quantize(w, "int4")
patches = sliding_window_view(images, (3, 3), axis=(2, 3))
for result, expected in [
    (sateen.linear(x, w), x @ w.T),
    (sateen.Engine.load(sys.argv[1])(x), np.maximum(x @ x.swapaxes(1, 2), 0)),
    (sateen.linear(x, quantized), x @ quantized.to_dense().T),
    (sateen.matmul(x, w.T), x @ w.T),
    (sateen.linear(x, sparse), x @ sparse.to_dense().T),
    (sateen.conv2d(images, filters), np.einsum("nchwrs,kcrs->nkhw", patches, filters)),
]:
    np.testing.assert_allclose(result, expected, atol=1e-3)
