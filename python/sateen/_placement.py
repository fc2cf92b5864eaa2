"""Which framework and device a caller's `device` and `framework` arguments mean."""

import functools
import importlib.util
import re
import sys
from typing import Literal, TypeAlias, get_args

from sateen import _core
from sateen._arrays import Adapter, adapter_named

Framework: TypeAlias = Literal["numpy", "torch", "cupy"]

_GPU_FRAMEWORKS = ("torch", "cupy")
# The last form is how a CuPy device prints.
_DEVICE = re.compile(r"cpu(?::0)?|(cuda)(?::([0-9]+))?|<(CUDA) Device ([0-9]+)>")


def _default_adapter(operation: str, kind: str) -> Adapter:
    if kind == "cpu":
        return adapter_named("numpy")
    for is_there in (sys.modules.get, importlib.util.find_spec):
        for framework in _GPU_FRAMEWORKS:
            if is_there(framework):
                return adapter_named(framework)
    raise _core.DeviceError(f"{operation}: GPU memory comes from PyTorch or CuPy; install one")


@functools.cache
def _check_gpu(operation: str, index: int) -> None:
    info = _core.system_info()
    if index >= len(info.gpus):
        raise _core.DeviceError(
            f"{operation}: there is no cuda:{index} among {len(info.gpus)} GPUs (driver: "
            f'{info.driver}); choose another device, such as "cpu"'
        )


def _parse(operation: str, device: object) -> tuple[str, str | None]:
    match = _DEVICE.fullmatch(str(device))
    if match is None:
        raise ValueError(f'{operation}: device is {device!r}; pass "cpu", "cuda" or "cuda:0"')
    return "cuda" if match[1] or match[3] else "cpu", match[2] or match[4]


def gpu_named(operation: str, device: object) -> int | None:
    """Imports no framework: "cuda" is the current GPU of one in use, or else the first."""
    kind, index = _parse(operation, device)
    if kind == "cpu":
        return None
    _check_gpu(operation, int(index or 0))
    if index or not any(map(sys.modules.get, _GPU_FRAMEWORKS)):
        return int(index or 0)
    return _default_adapter(operation, kind).current_gpu()


def place(
    operation: str, device: object, framework: Framework | None, previous: Adapter | None = None
) -> tuple[Adapter, int | None]:
    """Returns the adapter and the GPU's index. `previous` is kept if it has arrays there."""
    kind, index = _parse(operation, device)
    if framework is None:
        kept = previous if previous is not None and kind in previous.devices else None
        adapter = kept or _default_adapter(operation, kind)
    elif framework in get_args(Framework):
        adapter = adapter_named(framework)
    else:
        raise ValueError(
            f'{operation}: framework is {framework!r}; pass "numpy", "torch" or "cupy"'
        )
    if kind not in adapter.devices:
        raise ValueError(
            f"{operation}: {adapter.framework} has no arrays on {device}; choose another framework"
        )
    if kind == "cpu":
        return adapter, None
    _check_gpu(operation, int(index or 0))
    return adapter, int(index) if index else adapter.current_gpu()
