"""Translates a PyTorch model into the engine's graph. It decides nothing about speed."""

from sateen.torch._importer.building import build

__all__ = ["build"]
