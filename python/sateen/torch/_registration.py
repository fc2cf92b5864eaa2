"""Makes `torch.compile(model, backend="sateen")` work."""

import torch

from sateen.torch import _private as private
from sateen.torch._optimize.backend import Backend


class _SharedBackend(Backend):
    """torch.compile does not say which model a graph is from, so all share one back end."""

    reset = Backend.release  # called by torch.compiler.reset()


backend = _SharedBackend()


def register() -> None:
    """For a source tree. An installed package has an entry point, which PyTorch registers."""
    if "sateen" not in torch.compiler.list_backends():
        private.register_backend(backend, name="sateen")
