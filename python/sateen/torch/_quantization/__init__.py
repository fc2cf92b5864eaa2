"""Quantises models."""
