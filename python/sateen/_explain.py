"""How a call would run."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field

from sateen import _core
from sateen._attention import attention, bind_attention
from sateen._call import Call
from sateen._conv import conv1d, conv2d, conv_transpose2d
from sateen._conv_call import CONV1D, CONV2D, CONV_TRANSPOSE2D
from sateen._linear import bind_linear, linear
from sateen._matmul import bind_matmul, matmul
from sateen._norm import bind_layer_norm, bind_rms_norm, layer_norm, rms_norm
from sateen._records import copy_record

# For each operation: what prepares its arguments, and what plans them.
_OPERATIONS: dict[object, tuple[Callable[..., Call], Callable[..., _core.Explanation]]] = {
    linear: (bind_linear, _core.explain_linear),
    matmul: (bind_matmul, _core.explain_matmul),
    conv2d: (CONV2D.bind_by_name, _core.explain_conv2d),
    conv1d: (CONV1D.bind_by_name, _core.explain_conv1d),
    conv_transpose2d: (CONV_TRANSPOSE2D.bind_by_name, _core.explain_conv_transpose2d),
    attention: (bind_attention, _core.explain_attention),
    layer_norm: (bind_layer_norm, _core.explain_layer_norm),
    rms_norm: (bind_rms_norm, _core.explain_rms_norm),
}


@dataclass(frozen=True)
class Explanation:
    """The plan of one call."""

    kernel: str
    """The kernel family, such as "wgmma"."""
    config: str
    """The family with its tile and schedule, as `config=` takes it."""
    candidates: list[str]
    """Every valid configuration, the cost model's favourite first."""
    steps: list[str]
    """What runs, in order: a relayout of an operand shows here."""
    tuned: bool
    """Whether the choice comes from the tuning store."""
    launches: int
    workspace_bytes: int
    microseconds: float = field(default=0.0, compare=False)
    """The cost model's estimate: good for comparing plans on one device, and no more."""


def explain(operation: Callable[..., object], /, *args: object, **kwargs: object) -> Explanation:
    """Checks the arguments of `operation` and says how it would run, without running or compiling.

    For example, `st.explain(st.linear, x, w, bias).kernel`.
    """
    if not callable(operation) or operation not in _OPERATIONS:
        raise TypeError(
            "explain: the first argument must be one of Sateen's operations, as in "
            f"st.explain(st.linear, x, w), and not a {type(operation).__name__}"
        )
    bind, plan = _OPERATIONS[operation]
    arguments = inspect.signature(operation).bind(*args, **kwargs)
    arguments.apply_defaults()
    return copy_record(Explanation, bind(**arguments.arguments).explain(plan))
