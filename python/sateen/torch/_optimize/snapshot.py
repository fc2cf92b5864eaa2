"""Shows at a glance that nothing has happened to some tensors.

Asking PyTorch for each one's storage, layout and mark would take longer than a small model does on
a GPU. So the bytes in which PyTorch keeps those are compared as they are. A difference proves
nothing, and leads to asking.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch

from sateen import _core
from sateen.torch import _private as private

_INLINE_AXES = 5  # PyTorch keeps the sizes of more elsewhere


class Snapshot:
    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._tensors = _core.Snapshot(list(tensors), [private.handle_of(x) for x in tensors])
        self._storages = _core.Snapshot([], [private.storage_of(x) for x in tensors])
        self._long = [
            (at, x.shape, x.stride()) for at, x in enumerate(tensors) if x.ndim > _INLINE_AXES
        ]

    def matches(self, tensors: list[torch.Tensor]) -> bool:
        return (
            self._tensors.matches(tensors)
            and self._storages.matches([])
            and all((tensors[at].shape, tensors[at].stride()) == (a, b) for at, a, b in self._long)
        )

    def matches_storages(self) -> bool:
        """They must all be alive."""
        return self._storages.matches([])


@functools.cache
def snapshots_work() -> bool:
    """Whether each kind of change shows, with this build of PyTorch."""
    changes = (
        lambda x: x.data[0].zero_(),
        lambda x: x.untyped_storage().resize_(0),
        lambda x: setattr(x, "data", x.clone()),
        lambda x: setattr(x, "data", x.data.mT),
        lambda x: setattr(x, "data", x.data[..., :1]),
        lambda x: setattr(x, "data", x.data.view(torch.int32)),
        lambda x: setattr(x, "data", x.data.as_strided(x.shape, x.stride(), 1)),
        lambda x: torch.utils.swap_tensors(x, x.clone()),  # type: ignore[no-untyped-call]
    )
    with torch.inference_mode(False):
        for change in changes:
            x = torch.ones(64, dtype=torch.float32, device="cpu").resize_([2] * _INLINE_AXES)
            private.put_mark(x)
            snapshot = Snapshot([x])
            change(x)
            if snapshot.matches([x]):
                return False
    return True
