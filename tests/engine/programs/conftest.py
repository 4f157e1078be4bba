import pytest


@pytest.fixture
def agent(project, bubblewrap):
    """Configures the project's one agent."""

    def agent(kind="command", **settings):
        project.configure(agents={"reader": {"kind": kind, **settings}})

    project.configure(sampling={"max_tokens": 4000})
    return agent
