"""Runs the graphs of torch.compile in the engine."""

from sateen.torch._optimize.model import OptimizedModel, optimize, report

# Pickles name the class so.
OptimizedModel.__module__ = __name__

__all__ = ["OptimizedModel", "optimize", "report"]
