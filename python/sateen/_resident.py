"""Storage that the core has laid out in a framework's memory."""

from typing import ClassVar, Generic, Self, TypeVar

from sateen import _core
from sateen._arrays import Adapter

HandleT = TypeVar("HandleT", _core.Packed, _core.Sparse, _core.Quantized)


class Resident(Generic[HandleT]):
    """What packed and compressed tensors share: their memory follows the streams using it."""

    __slots__ = ("__weakref__", "_adapter", "_gpu", "_handle", "_streams")

    # Both take the name of a framework.
    _ORIGIN: ClassVar[str]
    _REMEDY: ClassVar[str]

    def _hold(self, handle: HandleT, adapter: Adapter, gpu: int | None, stream: int) -> None:
        self._handle: HandleT = handle
        self._adapter = adapter
        self._gpu = gpu
        self._streams = {stream}

    @property
    def nbytes(self) -> int:
        """The size of the storage, with its padding."""
        return self._handle.nbytes

    def __copy__(self) -> Self:
        return self

    def _borrow(self, operation: str, adapter: Adapter, gpu: int | None, stream: int) -> HandleT:
        """Returns the storage for a call, and keeps it from reuse while that call is queued."""
        # The C++ core refuses a call on another device.
        if gpu is None or gpu != self._gpu:
            return self._handle
        if adapter is not self._adapter:
            raise TypeError(
                f"{operation}: {self._ORIGIN.format(self._adapter.framework)}, whose allocator "
                f"cannot follow {adapter.framework}'s streams; "
                + self._REMEDY.format(adapter.framework)
            )
        if stream not in self._streams:
            for block in self._handle.storage:
                adapter.record_stream(block, gpu)
            self._streams.add(stream)
        return self._handle
