"""Lets tests share one reading of a builder's model, as bandits on one `RewardModel` do.

Reading a model and writing its kernels takes longer than most tests do.
"""

import pickle
from functools import wraps
from weakref import WeakKeyDictionary

import pytest

import bayesbandits as bb

BUILDERS = [f"{name}_model" for name in ("bernoulli", "poisson", "gaussian", "linear", "logistic")]

_calls = WeakKeyDictionary()  # by PyMC model, the call that built it
_readings = {}


def _noting(builder):
    @wraps(builder)
    def build(*arguments, **settings):
        model = builder(*arguments, **settings)
        _calls[model] = builder.__name__, arguments, settings
        return model

    return build


def _sharing(read):
    def read_once(model, *settings):
        try:
            # A test may have added to the model, or changed its data.
            contents = (
                list(model.named_vars),
                model.coords,
                [v.get_value() for v in model.data_vars],
            )
            key = pickle.dumps((_calls[model], contents, settings))
        except (AttributeError, KeyError, TypeError, pickle.PicklingError):
            return read(model, *settings)
        if key not in _readings:
            _readings[key] = read(model, *settings)
        return _readings[key]

    return staticmethod(read_once)


@pytest.fixture(autouse=True)
def shared_readings(request):
    """A test that patches the package shares nothing, as a reading keeps what it has derived."""
    from bayesbandits.model.pymc_model import PyMCModel

    with pytest.MonkeyPatch.context() as patch:
        if "monkeypatch" not in request.fixturenames:
            patch.setattr(PyMCModel, "read", _sharing(PyMCModel.read))
            for name in BUILDERS:
                patch.setattr(bb, name, _noting(getattr(bb, name)))
        yield
