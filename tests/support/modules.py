"""Users' own modules, beside a project's configuration."""

import textwrap
import uuid


def write_module(project, source):
    """Gives its name, which is new, since Python imports a name only once."""
    name = f"users_{uuid.uuid4().hex}"
    (project.folder / f"{name}.py").write_text(textwrap.dedent(source))
    return name
