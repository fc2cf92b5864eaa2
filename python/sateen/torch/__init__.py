"""Runs a PyTorch model's linear layers, and the element-wise work after them, in Sateen."""

from sateen.torch._optimize import optimize, report
from sateen.torch._report import LayerReport, Report

__all__ = ["LayerReport", "Report", "optimize", "report"]
