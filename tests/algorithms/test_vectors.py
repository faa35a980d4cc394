import pytest

from fedrig_core.algorithms import ALGORITHMS
from tests.algorithms.harness import CASES, DTYPES, VECTORS, check_case


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", CASES)
def test_vectors(case, dtype):
    check_case(case, dtype)


def test_vectors_cover_every_algorithm():
    assert len(CASES) == 16
    assert {case["algorithm"] for case in VECTORS["cases"].values()} == set(ALGORITHMS) - {"fedbuff"}
