import pytest

from tests.support import containers


@pytest.fixture(scope="session")
def container_image():
    with containers.image() as name:
        yield name


@pytest.fixture
def container(container_image):
    return {"kind": containers.ENGINE, "image": container_image, "options": containers.OPTIONS}


@pytest.fixture(params=["bubblewrap", pytest.param("container", marks=pytest.mark.slow)])
def confine(request, project):
    """Gives the project a shell in each kind of sandbox. Call it to change the limits."""
    kind = request.getfixturevalue(request.param) or {}

    def confine(**limits):
        project.configure(sandbox={**kind, **limits})

    project.configure(agents={"reader": {"tools": ["bash", "read", "write"]}}, sampling={"max_tokens": 4000})
    confine()
    return confine
