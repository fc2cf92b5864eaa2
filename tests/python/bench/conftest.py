import pytest

from sateen.bench import _runner, _timing


@pytest.fixture(autouse=True)
def _brief_timing(monkeypatch):
    """No test looks at a time's size, so each is that of one call."""
    for timer in (_timing.CpuTimer, _timing.BriefCpuTimer):
        monkeypatch.setattr(timer, "ROUNDS", 1)
        monkeypatch.setattr(timer, "_TURN_SECONDS", 0)
    monkeypatch.setattr(_timing, "_wait_for_idle_threads", lambda: None)
    monkeypatch.setattr(_runner, "_BRIEF_SECONDS", 0)
    monkeypatch.setattr(_runner, "_CROSSOVER_SECONDS", 0)
