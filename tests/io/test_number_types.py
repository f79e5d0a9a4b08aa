"""A row's value in an expression depends neither on its neighbours nor on the format that holds it."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import corefit
from corefit import CorefitWarning, Table
from corefit.io.partitions import batch_rows
from corefit.io.sources import probe_rows

LONG = 2**60
DERIVE = {"twice": "a * 2", "direct": "'k' || (a * 2)", "chained": "'k' || twice"}


def test_a_column_with_an_early_fraction_is_double_in_every_batch(read, write):
    path = write("a\n1.5\n" + "1\n" * 1_200_000)
    rows = read(Table(path, derive=DERIVE, features=["direct", "chained"]))
    assert len(rows.reading.partitions) > 1
    expected = {level for (level,) in duckdb.sql(f"SELECT DISTINCT {DERIVE['direct']} FROM '{path}'").fetchall()}
    assert [set(factor.levels) for factor in rows.batch.categories] == [expected, expected] == [{"k2.0", "k3.0"}] * 2


def test_a_late_fraction_leaves_its_neighbours_integers(read, write):
    count = max(probe_rows(1), batch_rows(1))
    path = write("a\n" + "1\n" * count + "1.25\n1\n1.0\n")
    rows = read(Table(path, derive=DERIVE, features=list(DERIVE)))
    assert set(rows["direct"][:count]) == {"k2"} and rows["direct"][count : count + 3] == ["k2.5", "k2", "k2"]
    assert rows["chained"] == rows["direct"] and rows["twice"][count : count + 3] == [2.5, 2, 2]


@pytest.mark.filterwarnings("ignore:.*as both 3 and 3.0")
def test_each_row_gives_what_it_gives_alone(read, write):
    derive = {"text": "concat('k', a + b)", "rest": "(a * b) % 1000", "same": f"a = {LONG + 1}", "tenth": "b * 0.1"}
    spec = read(Table(write("a,b\n1,2\n"), derive=derive, features=list(derive))).spec
    random = np.random.default_rng(0)
    left = random.permutation(["3", "3.0", "2.5", "NA", "1e3", str(LONG), str(LONG + 1), "987654321"] * 2)
    lines = [f"{a},{b}\n" for a, b in zip(left, random.choice(["3", "0.5"], len(left)), strict=True)]
    lines += ["987654321,987654321\n", f"{LONG},1\n"]
    with pytest.warns(CorefitWarning, match="gives a value"):
        together = read(write("a,b\n" + "".join(lines)), spec=spec)
        alone = [read(write("a,b\n" + line), spec=spec) for line in lines]
    for name in derive:
        np.testing.assert_array_equal(together[name], [rows[name][0] for rows in alone], err_msg=name)
    assert together["rest"][-2] == 987654321**2 % 1000
    assert (together["text"][-1], together["same"][-1]) == (f"k{LONG + 1}", "false")


def test_a_number_that_gets_two_spellings_is_pointed_out(read, write):
    spec = read(Table({"a": [1, 2]}, derive=DERIVE, features=["chained"])).spec
    with pytest.warns(CorefitWarning, match='both 3 and 3.0. Write "a"::DOUBLE'):
        assert read(write("a\n1\n1.5\n"), spec=spec)["chained"] == ["k2", "k3.0"]


@pytest.mark.parametrize("trained", [[1, 2, 3], [1, 2, 2.5]], ids=["integers", "doubles"])
def test_a_saved_model_spells_numbers_as_in_training(write, tmp_path, trained):
    table = Table({"a": np.array(trained)}, derive=DERIVE, features=["direct"])
    corefit.fit(table, [10, 20, 30], loss="squared", alpha=1e-9).save(tmp_path / "model.json")
    model = corefit.load(tmp_path / "model.json")
    for new in (write("a\n1\n2\n"), write("a\n1.0\n2.0\n", "b.csv"), pa.table({"a": [1, 2]}), {"a": [1.0, 2.0]}):
        assert model.predict(new) == pytest.approx([10, 20], abs=1e-6)


def test_a_filter_on_new_rows_keeps_long_ids_apart_beside_a_fraction(read, write):
    spec = read(write("a\n1\n2\n")).spec
    path = write("a\n" + "1\n" * probe_rows(1) + f"0.5\n{LONG}\n{LONG + 1}\n")
    assert read(Table(path, where=f"a = {LONG + 1}"), spec=spec).positions == [probe_rows(1) + 2]


def test_an_overflow_in_a_derived_column_leaves_its_neighbours_integers(read):
    derive = {"square": "a * a", "more": "square + 1", "level": "'k' || more"}
    rows = read(Table(pa.table({"a": pa.array([1, 100, None, 2], pa.int8())}), derive=derive, features=["level"]))
    assert rows["level"] == ["k2", "k10001.0", "(missing)", "k5"]
