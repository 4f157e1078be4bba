import pytest

from tests.support import containers


@pytest.fixture(scope="session")
def container_image():
    with containers.image() as name:
        yield name


@pytest.fixture
def container(container_image):
    return {"kind": containers.ENGINE, "image": container_image, "options": containers.OPTIONS}


@pytest.fixture(scope="session")
def apptainer_image(tmp_path_factory):
    return containers.image_folder(tmp_path_factory.mktemp("image"))


@pytest.fixture
def apptainer(project, apptainer_image):
    (project.folder / "image").symlink_to(apptainer_image)
    return {"kind": "apptainer", "image": "image"}


@pytest.fixture(
    params=["bubblewrap", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("container", "apptainer"))]
)
def confine(request, project):
    """Gives the project a shell in each kind of sandbox. Call it to change the limits."""
    kind = request.getfixturevalue(request.param) or {}

    def confine(**limits):
        project.configure(sandbox={**kind, **limits})

    project.configure(agents={"reader": {"tools": ["bash", "read", "write"]}}, sampling={"max_tokens": 4000})
    confine()
    return confine
