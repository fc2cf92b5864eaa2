"""Editing, loading and copying the module that `optimize` returns."""

import copy
import gc
import pickle
import weakref
from unittest import mock

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from sateen.torch import optimize, report
from sateen.torch._optimize import OptimizedModel

pytestmark = pytest.mark.usefixtures("inference")

X = torch.linspace(-1, 1, 16).view(2, 8)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.gain, self.scale = nn.Linear(8, 5), nn.Parameter(torch.randn(())), 1
        self.eval()

    def forward(self, x):
        return self.head(x) * self.gain * self.scale


class Nested(Net):
    """Its key `model.gain` is also the wrapper's name for `gain`."""

    def __init__(self):
        super().__init__()
        self.model = Net()


def doubled(module, args, y):
    return y * module.factor


def test_assignments_reach_the_model():
    model = Net()
    fast = optimize(model, (X,))
    changes = {"scale": 2, "gain": nn.Parameter(torch.ones(())), "head": nn.Linear(8, 3).eval()}
    for name, value in changes.items():
        setattr(fast, name, value)
        assert getattr(model, name) is getattr(fast, name) is value
        assert_close(fast(X), model(X))
        assert report(fast).share == 1
    fast.head = nn.Dropout()
    with pytest.warns(UserWarning, match="training mode"):
        fast(X)


def test_what_is_deleted_can_be_put_back():
    fast = OptimizedModel(model := Net())
    del fast.head
    assert not hasattr(model, "head")
    fast.head = nn.Identity()
    assert model(X).shape == X.shape
    with mock.patch.object(fast, "scale", 3):
        assert model.scale == 3
    assert model.scale == 1


@pytest.mark.parametrize("name", ["forward", "generate", "_hf_hook", "_old_forward", "label"])
def test_patches_and_new_names_stay_on_the_wrapper(name):
    fast = OptimizedModel(model := Net())
    model._hf_hook = model._old_forward = model.generate = None
    before, value = dict(vars(model)), fast.forward
    setattr(fast, name, value)
    assert getattr(fast, name) is value
    assert vars(model) == before
    delattr(fast, name)
    assert vars(model) == before


def test_a_model_of_tokens_may_change_its_type():
    model, tokens = nn.Sequential(nn.Embedding(9, 16), nn.Linear(16, 4)).eval(), torch.arange(9)
    fast = optimize(model, (tokens,))
    fast(tokens)
    fast.double()
    assert_close(fast(tokens), model(tokens))


def test_training_flag():
    fast = OptimizedModel(model := Net())
    fast.training = True
    assert model.training
    assert (fast.eval().training, model.training) == (False, False)
    model.train = lambda mode: model  # a frozen model
    assert not fast.train().model.training


def test_another_model_takes_the_place_of_the_first():
    fast, other = optimize(Nested(), (X,)), Net()
    first, fast.model = weakref.ref(fast.model), other
    assert_close(fast(X), other(X))
    gc.collect()
    assert first() is None
    fast.model = Net().train()
    assert fast.training
    assert fast.is_training()
    with pytest.raises(TypeError, match="Module"):
        fast.model = None


@pytest.mark.parametrize("kind", [Net, Nested])
@pytest.mark.parametrize("saved_as", [lambda model: model, OptimizedModel], ids=["plain", "own"])
@pytest.mark.parametrize("placed", [lambda module: module, nn.Sequential], ids=["root", "child"])
def test_both_kinds_of_checkpoint_load(kind, saved_as, placed):
    fast, source = OptimizedModel(kind()), kind()
    checkpoint = placed(saved_as(source)).state_dict()
    keys = list(checkpoint)
    placed(fast).load_state_dict(checkpoint)
    assert_close(fast.state_dict(), source.state_dict(prefix="model."))
    assert list(checkpoint) == keys


def test_a_partial_checkpoint():
    fast = OptimizedModel(Nested())
    found = fast.load_state_dict({"gain": torch.tensor(2.0), "junk": X}, strict=False)
    assert (len(found.missing_keys), found.unexpected_keys) == (5, ["model.junk"])
    assert fast.gain == 2
    fast.load_state_dict({"model.gain": torch.tensor(3.0)}, strict=False)
    assert fast.gain == 3


def test_a_plain_checkpoint_keeps_its_versions():
    source, target = (nn.utils.spectral_norm(nn.Linear(8, 5)) for _ in range(2))
    OptimizedModel(target).load_state_dict(source.state_dict())
    assert_close(target.state_dict(), source.state_dict())


def test_a_hook_may_add_the_prefix_itself():
    def add_prefix(module, state, *_):
        state.update({f"model.{key}": state.pop(key) for key in list(state)})

    fast, source = OptimizedModel(Net()), Net()
    fast.register_load_state_dict_pre_hook(add_prefix)
    fast.load_state_dict(source.state_dict())
    assert_close(fast.model.state_dict(), source.state_dict())


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))]
)
def test_copies_keep_hooks(duplicate):
    fast = OptimizedModel(model := Net())
    fast.factor, fast.forward = 2, lambda x: -x
    fast.register_forward_hook(doubled)
    twin = duplicate(fast)
    assert_close(twin(X), 2 * model(X))
    assert (twin.model is model) == (duplicate is copy.copy)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
@pytest.mark.parametrize("start", ["wrapper", "model"])
def test_a_model_that_refers_to_its_wrapper_is_copied(duplicate, start):
    fast = OptimizedModel(model := Net())
    model.helpers = [fast]
    twin = duplicate(fast) if start == "wrapper" else duplicate(model).helpers[0]
    assert twin.model is not model
    assert twin.model.helpers[0] is twin
    assert_close(twin(X), model(X))
    twin.model.head.train()
    assert twin.is_training()


def test_a_lambda_is_copied_but_not_pickled():
    fast = OptimizedModel(model := Net())
    fast.register_forward_hook(lambda module, args, y: -y)
    assert_close(copy.deepcopy(fast)(X), -model(X))
    with pytest.warns(UserWarning, match="saved without one of its _forward_hooks"):
        saved = pickle.dumps(fast)
    assert_close(pickle.loads(saved)(X), model(X))


def test_a_pickle_without_state_opens():
    class Earlier:
        def __reduce__(self):
            return OptimizedModel, (model, False)

    model = Net()
    assert_close(pickle.loads(pickle.dumps(Earlier()))(X), model(X))
