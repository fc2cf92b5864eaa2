"""The parts of fit_costs.py."""
