import pytest

from tests.benchmarks.test_benchmarks import first_cells

pytestmark = pytest.mark.acceptance


def test_it_measures_the_projector_beside_the_worker_and_pages_at_two_sizes():
    cells = first_cells("readmodel.py", "--fines", 500, "--rounds", 1)
    assert cells[1:3] == ["Worker", "Projector"] and len(cells) == 9
