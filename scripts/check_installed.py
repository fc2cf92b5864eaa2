"""Checks that the installed package is complete and needs nothing but NumPy."""

import importlib.metadata
import importlib.util
from pathlib import Path

import sateen

package = Path(sateen.__file__).resolve().parent
assert "site-packages" in package.parts, f"{package} is not an installed copy"
assert importlib.util.find_spec("torch") is None, "the environment should hold NumPy alone"
assert sateen.__version__ == importlib.metadata.version("sateen")
for name in ("py.typed", "_core.pyi"):
    assert (package / name).is_file(), f"{name} is missing from the package"
for line in Path("/proc/self/maps").read_text().splitlines():
    assert "libhwy" not in line or str(package) in line, f"Highway is not the package's own: {line}"
