"""BLAS runs on one thread during a fit, and has its own count again afterwards."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS)
from threadpoolctl import ThreadpoolController

import corefit
from corefit import estimators
from corefit.engines.threads import Threads
from corefit.parallel import ordered_map, serial_blas
from tests.oracle import table

BLAS = ThreadpoolController().select(user_api="blas")
pytestmark = pytest.mark.skipif(not BLAS.lib_controllers, reason="This BLAS has no setting for its threads.")


def counts(_=None):
    return {library["num_threads"] for library in BLAS.info()}


def set_count(count):
    """Set it from a thread that then ends, as OpenBLAS obeys no other thread while that one lives; then from this."""
    setter = threading.Thread(target=BLAS.limit, kwargs={"limits": count})
    setter.start()
    setter.join()
    if counts() != {count}:
        BLAS.limit(limits=count)


@pytest.fixture(autouse=True)
def two_threads():
    before = max(counts())
    set_count(2)
    if counts() != {2}:
        pytest.skip("This BLAS cannot use two threads here.")
    yield
    set_count(before)


@pytest.mark.parametrize("first_to_end", [0, 1])
def test_overlapping_fits_on_threads_that_live_on(first_to_end):
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        fits = [(thread, ExitStack()) for thread in (one, other)]
        before = [thread.submit(counts).result() for thread, _ in fits]
        for thread, stack in fits:
            thread.submit(stack.enter_context, serial_blas()).result()
        for thread, stack in (fits[first_to_end], fits[1 - first_to_end]):
            during = thread.submit(counts).result()
            thread.submit(stack.close).result()
            assert during == {1}
        assert [thread.submit(counts).result() for thread, _ in fits] == before
        assert counts() == {2}


@pytest.mark.parametrize("users_limit", [None, 2])
def test_a_fit_that_outlasts_the_main_threads(users_limit):
    with BLAS.limit(limits=users_limit) if users_limit else nullcontext(), ThreadPoolExecutor(1) as other:
        later = ExitStack()
        with serial_blas():
            during = counts()
            other.submit(later.enter_context, serial_blas()).result()
        other.submit(later.close).result()
        assert (during, counts()) == ({1}, {2})


def test_the_pools_threads_have_one_blas_thread_each():
    with serial_blas():
        assert list(ordered_map(counts, range(8), 5)) == [{1}] * 8
    assert counts() == {2}


FITS = {
    "fit": corefit.fit,
    "build": corefit.build,
    "estimator": estimators.LogisticRegression().fit,
    "cross-validation": estimators.LassoCV(alphas=3).fit,
}


@pytest.mark.parametrize("name", FITS)
def test_a_fit_gives_the_threads_back_however_it_ends(name, monkeypatch):
    (x, y), seen, fold = table("logistic", 100), set(), Threads.fold

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Threads, "fold", lambda *given: seen.update(counts()) or fold(*given))
    FITS[name](x, y)
    assert (seen, counts()) == ({1}, {2})
    with pytest.raises(ValueError, match="inf"):
        FITS[name](np.where(x == x.max(), np.inf, x), y)
    assert counts() == {2}
    monkeypatch.setattr(Threads, "fold", interrupt)
    with pytest.raises(KeyboardInterrupt):
        FITS[name](x, y)
    assert counts() == {2}
