import pytest

from tests.support.hosted import Site


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "it's a [site]")
