import numpy as np
import pytest

import corefit
from corefit import plan
from corefit.arrays import to_host
from corefit.io import matrices


@pytest.mark.parametrize("task", ["binary", "regression", "text"])
@pytest.mark.parametrize("work", [corefit.build, corefit.fit])
def test_the_numbers_that_leave_the_device_do_not_grow_with_the_rows(put_strict, made, monkeypatch, work, task):
    """On this device an array can leave only through DLPack."""
    moved, from_dlpack = [], np.from_dlpack

    def counting(array, **options):
        moved[-1] += array.size
        return from_dlpack(array, **options)

    monkeypatch.setattr(np, "from_dlpack", counting)
    monkeypatch.setattr(matrices, "is_accelerated", lambda array: True)
    for count in (50_000, 500_000):
        X, y, w = made("binary" if task == "text" else task, count)
        X[5, 0] = np.nan
        moved.append(0)
        target = np.where(y, "a", "b") if task == "text" else put_strict(y)
        # Otherwise the larger fit takes a reservoir of up to four times the rows, in the hope of saving a read.
        with plan.forced(reservoir_gap=plan.RESERVOIR_GAP):
            work(corefit.Table(put_strict(X), missing="mean"), target, weights=put_strict(w), seed=0)
    assert 0 < moved[1] < 1.1 * moved[0]


def test_float32_rows_with_text_labels_on_the_host(put, made):
    X, y, _ = made("binary")
    X, labels = X.astype(np.float32), np.where(y, "late", "early")
    options = {"class_weight": "balanced", "standardize": True, "seed": 0}
    model, expected = corefit.fit(put(X), labels, **options), corefit.fit(X, labels, **options)
    np.testing.assert_allclose(model.coef, expected.coef, atol=1e-3)
    chances = model.predict_proba(put(X))
    assert type(chances) is type(put(X))
    np.testing.assert_allclose(to_host(chances), expected.predict_proba(X), atol=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["reversed", "read-only", "big-endian", "bfloat16", "on the host"])
def test_targets_that_torch_cannot_share(form):
    torch = pytest.importorskip("torch")
    X = np.random.default_rng(0).normal(size=(500, 3))
    y = np.round(8 * X[:, 0]) / 4  # exact in bfloat16
    forms = {
        "reversed": y[::-1].copy()[::-1],
        "read-only": np.broadcast_to(y, y.shape),
        "big-endian": y.astype(">f8"),
    }
    given = forms.get(form, torch.tensor(y).bfloat16())
    model = corefit.fit(X if form == "on the host" else torch.tensor(X), given, loss="squared")
    np.testing.assert_allclose(model.coef, corefit.fit(X, y, loss="squared").coef, atol=1e-6)
