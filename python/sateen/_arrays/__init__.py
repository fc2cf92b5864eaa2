"""One adapter for each kind of array. A framework is imported only if its user already has."""

import importlib
import sys

from sateen._arrays.adapter import Adapter, Array, dtype_name

__all__ = ["Adapter", "Array", "adapter_for", "adapter_named", "dtype_name"]

# The array class of each framework, whose adapter is in the module <framework>_adapter.
_ARRAY_CLASSES = {"numpy": "ndarray", "torch": "Tensor", "cupy": "ndarray"}

_adapters: dict[type, Adapter] = {}


def adapter_named(framework: str) -> Adapter:
    """Returns the adapter of "numpy", "torch" or "cupy", and imports that framework."""
    adapter: Adapter = importlib.import_module(f"{__name__}.{framework}_adapter").ADAPTER
    return adapter


def _find_adapter(cls: type, operation: str, name: str) -> Adapter:
    for framework, class_name in _ARRAY_CLASSES.items():
        if issubclass(cls, getattr(sys.modules.get(framework), class_name, ())):
            adapter = adapter_named(framework)
            if not adapter.is_plain(cls):
                raise TypeError(
                    f"{operation}: {name} is a {cls.__name__}, whose values are not simply those "
                    f"in its memory; convert it to a plain {framework}.{class_name}"
                )
            _adapters[cls] = adapter
            return adapter
    remedy = "its .to_dense()" if hasattr(cls, "to_dense") else "a NumPy, PyTorch or CuPy array"
    raise TypeError(f"{operation}: {name} has type {cls.__name__}; pass {remedy}")


def adapter_for(array: object, operation: str, name: str) -> Adapter:
    """Returns the adapter for the argument `name`, which must be an array."""
    return _adapters.get(type(array)) or _find_adapter(type(array), operation, name)
