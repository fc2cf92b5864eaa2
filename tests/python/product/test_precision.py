"""float32 is IEEE unless the caller asks for tf32."""

import pytest
import torch

import sateen as st
from candidates import draw
from layouts import Placed
from reference import Bounded, assert_within, batched_product


@pytest.fixture
def tf32():
    st.set_float32_precision("tf32")
    yield
    st.set_float32_precision("ieee")


def test_the_default_is_ieee(run_python):
    assert run_python("import sateen; print(sateen.get_float32_precision())") == "ieee"


@pytest.mark.usefixtures("tf32")
def test_a_bad_precision_changes_nothing():
    with pytest.raises(
        ValueError, match="set_float32_precision: got 'high'; pass 'ieee' or 'tf32'"
    ):
        st.set_float32_precision("high")
    assert st.get_float32_precision() == "tf32"


@pytest.mark.usefixtures("tf32")
def test_the_cpu_ignores_tf32():
    a = torch.randn(40, 64)
    assert torch.equal(st.matmul(a, torch.eye(64)), a)


@pytest.mark.gpu
@pytest.mark.usefixtures("tf32")
def test_tensor_cores_are_chosen_only_while_tf32_is_on():
    a, identity = torch.randn(2048, 1024, device="cuda"), torch.eye(1024, device="cuda")
    assert st.explain(st.matmul, a, identity).kernel == "mma"
    assert not torch.equal(st.matmul(a, identity), a)

    st.set_float32_precision("ieee")
    candidates = st.explain(st.matmul, a, identity).candidates
    assert not any(config.startswith(("mma", "wgmma")) for config in candidates)
    assert torch.equal(st.matmul(a, identity), a)


@pytest.mark.gpu
@pytest.mark.usefixtures("tf32")
@pytest.mark.parametrize(("seed", "k"), [(0, 264), (1, 67), (2, 1032)])
def test_tf32_is_within_its_error(seed, k):
    a, b = torch.randn(2, 150, k), torch.randn(2, 137, k).mT
    ieee = batched_product(a, b)
    # Each factor loses up to one unit in the last of its 11 bits.
    expected = Bounded(ieee.value, ieee.error + 2 * 2.0**-10 * (a.abs() @ b.abs()))
    a, b, out = a.cuda(), b.cuda(), Placed((2, 150, 137), torch.float32, "cuda")
    candidates = st.explain(st.matmul, a, b, out=out.tensor()).candidates
    on_tensor_cores = [config for config in candidates if config.startswith("mma")]
    assert on_tensor_cores
    for config in draw(on_tensor_cores, "cuda", seed):
        out.clear()
        st.matmul(a, b, out=out.tensor(), config=config)
        assert_within(out.read(), expected, config)
        out.assert_guards_intact(config)
