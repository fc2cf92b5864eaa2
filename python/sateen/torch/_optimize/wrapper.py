"""A module that stands in for another: its attributes, its checkpoints and its copies."""

from __future__ import annotations

import copy
from collections import OrderedDict
from collections.abc import Collection, Mapping
from typing import Any, Self

import torch

from sateen.torch._optimize.pickling import picklable_state


class Wrapper(torch.nn.Module):
    """Reads, assigns and deletes the attributes that its `model` has. Others are its own."""

    # Never the model's, and not copied. With these, Accelerate patches each module's `forward`.
    _RESERVED = frozenset({"_hf_hook", "_old_forward", "_original_forward"})

    model: torch.nn.Module

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self._modules["model"] = model
        # `_deleted` names what was deleted from the model, and goes back there if it is assigned.
        vars(self).update(training=model.training, _deleted=frozenset())

    def _model_changed(self) -> None:
        """Called when the model, or an attribute of it, has been assigned or deleted."""

    def _arguments(self) -> tuple[Any, ...]:
        """What a copy is constructed from, before its state brings the real model.

        That model is still incomplete at this point if it refers to the wrapper.
        """
        return (torch.nn.Identity(),)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(super().__getattr__("model"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_models(name):
            setattr(self.model, name, value)
            self._model_changed()
            return
        if name == "model" and not isinstance(value, torch.nn.Module):
            raise TypeError(f"model is a {type(value).__name__}; it must be a torch.nn.Module")
        super().__setattr__(name, value)
        if name == "training":
            self.model.training = value
        elif name == "model":
            vars(self).update(training=value.training, _deleted=frozenset())
            self._model_changed()

    def __delattr__(self, name: str) -> None:
        if not self._is_models(name):
            super().__delattr__(name)
            return
        delattr(self.model, name)
        vars(self)["_deleted"] |= {name}
        self._model_changed()

    def _is_models(self, name: str) -> bool:
        if name in self._RESERVED or name in vars(self) or hasattr(type(self), name):
            return False
        return name not in self._members() and (name in self._deleted or hasattr(self.model, name))

    def _members(self) -> set[str]:
        return {*self._modules, *self._parameters, *self._buffers}

    def train(self, mode: bool = True) -> Self:
        """Leaves the model's flag to its `train`, which may decline to set it."""
        for child in self.children():
            child.train(mode)
        vars(self)["training"] = mode
        return self

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Takes this module's keys, which begin with `model.`, or the model's own."""
        versions = getattr(state_dict, "_metadata", None)
        if versions and self._plain_keys(state_dict, ""):
            state_dict = OrderedDict(state_dict)
            vars(state_dict)["_metadata"] = {
                f"model.{name}".removesuffix("."): dict(each) for name, each in versions.items()
            }
        return super().load_state_dict(state_dict, strict, assign)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """PyTorch calls it before it loads the model, also if this module is another's child."""
        # This runs the user's hooks, which may rename keys themselves.
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        plain = {key: state_dict.pop(key) for key in self._plain_keys(state_dict, prefix)}
        unexpected_keys[:] = [key for key in unexpected_keys if key not in plain]
        for key, value in plain.items():
            state_dict[f"{prefix}model.{key.removeprefix(prefix)}"] = value

    def _plain_keys(self, keys: Collection[str], prefix: str) -> list[str]:
        """The keys that are meant for the model, if they lack `model.`; else none.

        The model may have a `model` too, so one key cannot tell: the reading that fits more wins.
        """
        names = [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]
        known = self.model.state_dict(keep_vars=True)
        as_plain = sum(name in known for name in names)
        as_wrapped = sum(f"{prefix}model.{name}" in keys for name in known)
        if as_plain <= as_wrapped:
            return []
        own = self._members() - {"model"}
        return [prefix + name for name in names if name.partition(".")[0] not in own]

    def __getstate__(self) -> dict[str, Any]:
        """Hooks and attributes. A replaced `forward` is left out: it would run the original."""
        state = {
            name: each
            for name, each in vars(self).items()
            if name not in self._RESERVED and not hasattr(type(self), name)
        }
        return state | {"_modules": dict(self._modules)}

    def __copy__(self) -> Self:
        twin = type(self)(*self._arguments())
        vars(twin).update(self.__getstate__())
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = type(self)(*self._arguments())
        vars(twin).update(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments(), picklable_state(self)
