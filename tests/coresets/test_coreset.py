import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import corefit
from tests.oracle import table


def test_the_reprs_say_what_it_is_and_keep_text_as_text():
    rows = pa.table({"<b>x": [1.0, 2, 3], "y": ["<script>", "no\x1b[2J", "<script>"]})
    core = corefit.build(rows, "y", alpha=[1, 2, 8])
    assert (core.loss, core.penalty, core.alpha, core.classes[0]) == ("logistic", "l2", 2, "<script>")
    assert "3 of 3 rows" in repr(core) and "alpha 2 (serves 1 to 8)" in repr(core) and "\x1b" not in repr(core)
    page = core._repr_html_()
    assert "&lt;script&gt;" in page and "<script>" not in page and "<b>" not in page


def test_a_matrix_gives_its_rows_as_they_were():
    x = np.array([[0, 1.5], [2, 0]])
    assert corefit.build(x, [0, 1]).rows.to_pydict() == {"x0": [0, 2], "x1": [1.5, 0]}
    rows = corefit.build(sparse.csr_array(x), [0, 1]).rows
    assert rows.to_pydict() == {"sparse_columns": [[1], [0]], "sparse_values": [[1.5], [2]]}


def test_another_solver_gives_the_same_fit():
    core = corefit.build(*table("logistic", 3000), alpha=3, size=300, seed=0)
    other = LogisticRegression(**core.solver_params()).fit(core.X, core.y, sample_weight=core.weights)
    np.testing.assert_allclose(other.coef_[0], core.fit().coef, atol=1e-4)
