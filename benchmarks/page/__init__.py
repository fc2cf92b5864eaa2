"""The parts of performance_page.py."""
