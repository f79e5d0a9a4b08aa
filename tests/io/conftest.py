import numpy as np
import pytest

from corefit.design.batch import Factor, RawBatch
from corefit.io.opening import open_rows
from corefit.io.roles import Roles
from corefit.io.screening import screen


class Rows:
    """Everything that an input yields, by column name."""

    def __init__(self, data, target=None, *, screened=False, weights=None, offset=None, exposure=None, **options):
        self.reading = open_rows(data, Roles(target, weights, offset, exposure), **options)
        self.spec = self.reading.spec
        batches = [batch for part in self.reading.partitions for batch in part.batches()]
        if screened:
            batches = [screen(batch, self.spec, self.reading.sources)[0] for batch in batches]
        self.batch = RawBatch.concat(batches)

    def __getitem__(self, name):
        if name in self.spec.categorical:
            return labels(self.batch.categories[self.spec.categorical.index(name)])
        return self.batch.numbers[:, self.spec.numeric.index(name)].tolist()

    @property
    def target(self):
        target = self.batch.target
        return labels(target) if isinstance(target, Factor) else np.squeeze(target).tolist()

    @property
    def positions(self):
        return self.batch.positions.tolist()


def labels(factor):
    return [factor.levels[code] for code in factor.codes]


@pytest.fixture
def read():
    return Rows


@pytest.fixture
def write(tmp_path):
    def written(content, name="rows.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return written
