"""The cache of compiled code, seen from new processes, and the functions that are written out in vector code."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import corefit
from corefit import plan
from corefit.arrays import namespace
from corefit.design import machine_code
from corefit.design.matrix import FusedPass, RowTerms
from corefit.design.reference import design_of
from corefit.losses.base import Loss

PREDICT = """
import json, sys
import numpy as np, pyarrow as pa
import corefit
x = np.arange(float(sys.argv[1]))
model = corefit.fit(pa.table({"x": x[:50] / 2, "y": x[:50] + 1}), "y", alpha=0)
error = np.abs(model.predict(pa.table({"x": x})) / (2 * x + 1) - 1).max()
print(json.dumps({"error": error, "loaded": [name for name in ("llvmlite", "numba") if name in sys.modules]}))
"""


def predict(cache, rows=2**20, **variables):
    """Return the compilers that a new process loaded, and what it said of compiling."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)} | variables
    done = subprocess.run(
        [sys.executable, "-c", PREDICT, str(rows)], env=environment, capture_output=True, text=True, check=True
    )
    result = json.loads(done.stdout)
    assert result["error"] < 1e-9
    return result["loaded"], done.stderr.partition("is compiling")[2]


def test_code_is_compiled_once_and_again_if_its_cache_is_damaged(tmp_path):
    loaded, notice = predict(tmp_path)
    assert loaded == ["llvmlite", "numba"] and f"kept in {tmp_path / 'corefit'}" in notice
    assert predict(tmp_path) == (["llvmlite"], "")
    files = {path: path.read_bytes() for path in tmp_path.glob("corefit/*")}
    first, second, *_ = files
    first.write_bytes(files[first][:100])
    second.write_bytes(files[second][:-40] + b"\xff" * 40)
    assert predict(tmp_path) == (loaded, notice)
    assert predict(tmp_path) == (["llvmlite"], "")


@pytest.mark.skipif(os.name != "posix", reason="It needs the modes of POSIX.")
def test_other_users_can_read_the_cache_but_not_write_it(tmp_path):
    path, mask = tmp_path / "corefit" / "code.o", os.umask(0)
    try:
        machine_code._write(path, b"code")
    finally:
        os.umask(mask)
    assert [one.stat().st_mode & 0o777 for one in (path.parent, path)] == [0o755, 0o644]


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    loaded, notice = predict(tmp_path / "file")
    assert loaded == ["llvmlite", "numba"] and "cannot be written" in notice and "kept in" not in notice


def test_a_small_table_loads_no_compiler(tmp_path):
    assert predict(tmp_path, rows=50_000) == ([], "")


def test_nor_does_a_large_one_under_numbas_switch(tmp_path):
    assert predict(tmp_path, NUMBA_DISABLE_JIT="1") == ([], "")


WIDE = np.geomspace(1e-300, 1e300, 4001)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("exp", [*np.linspace(-700, 709, 4001), *WIDE[:2000], 1000, -np.inf, np.inf, np.nan]),
        ("log", [*WIDE, *np.linspace(0.5, 2, 1001), 0, -1, np.inf, np.nan]),
        ("log1p", [*WIDE, *-WIDE[:2000], 0, -1, -2, np.inf, np.nan]),
    ],
)
def test_a_function_in_vector_code_agrees_with_the_c_library(name, values):
    y = np.array(values, float)[:, None]
    work = FusedPass(lambda rows: RowTerms(scores=getattr(namespace(rows.y), name)(rows.y)), np.zeros((2, 1)))
    found = design_of(np.zeros_like(y), compiled=True).fused(work, y, None, None).scores
    assert None not in work.prepared.values(), "The formula was left to NumPy."
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, getattr(np, name)(y[:, 0]), rtol=1e-15)


@pytest.mark.parametrize("name", ["minimum", "maximum"])
def test_a_bound_in_vector_code_keeps_a_nan_on_either_side(name):
    values = [-np.inf, -1, 2, np.inf, np.nan]
    y = np.array([(first, second) for first in values for second in values])
    work = FusedPass(
        lambda rows: RowTerms(scores=getattr(namespace(rows.y), name)(rows.y[:, :1], rows.y[:, 1:])), np.zeros((3, 1))
    )
    found = design_of(np.zeros_like(y), compiled=True).fused(work, y, None, None).scores
    assert None not in work.prepared.values(), "The formula was left to NumPy."
    np.testing.assert_array_equal(found, getattr(np, name)(*y.T))


@dataclass(frozen=True)
class InNumpy(Loss):
    """The squared loss, written so that it cannot be traced."""

    name, task = "in_numpy", "regression"

    def value(self, y, z):
        return np.square(y - z)

    def derivatives(self, y, z):
        return 2 * (z - y), np.full(z.shape, 2.0)


def test_a_loss_that_calls_numpy_is_evaluated_between_compiled_products():
    x = np.random.default_rng(0).standard_normal((3000, 3))
    y = x @ [1, 2, 3] + np.random.default_rng(1).standard_normal(3000)
    with plan.forced(compiled=True, pilot_size=300):
        model = corefit.fit(x, y, loss=InNumpy(), alpha=0, fit_intercept=False, tol=1e-10)
    np.testing.assert_allclose(model.coef, np.linalg.lstsq(x, y)[0], rtol=1e-5)
