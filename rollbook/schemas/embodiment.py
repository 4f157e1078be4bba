"""Reads an embodiment: a robot's profile, and the names of its model's files. It needs no MuJoCo."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

import yaml
from pydantic import ValidationError

from rollbook.schemas.config_file import line_of
from rollbook.schemas.embodiment_profile import MUJOCO, Arm, Profile
from rollbook.schemas.errors import ConfigurationError, InputError, did_you_mean
from rollbook.schemas.files.paths import expanded, is_folder
from rollbook.schemas.files.text import read_bytes, read_text
from rollbook.schemas.files.yaml_text import StrictLoader, yaml_errors
from rollbook.schemas.unknown_keys import explain_in

__all__ = ["BUILT_IN", "MUJOCO", "Arm", "Embodiment", "load_embodiment"]

BUILT_IN = ("twin_six",)
PROFILE_FILE = "embodiment.yaml"

_BUILT_IN_FOLDER = Path(__file__).absolute().with_name("embodiments")
# ROS and MuJoCo accept `--` in a comment, and a declaration that is not first, where XML does not.
_LAX = re.compile(rb"<!--.*?-->|(?<=.)<\?xml\s.*?\?>", re.DOTALL)


class Embodiment(Profile):
    file: Path
    files: list[Path]  # the profile, the model and the XML that it includes
    model_hash: str | None
    stated: dict[str, Any]

    @property
    def is_built_in(self) -> bool:
        return self.file.is_relative_to(_BUILT_IN_FOLDER)

    def prefix(self, arm: str) -> str:
        """Of this arm's keys in observations and actions."""
        return "" if len(self.arms) == 1 else f"{arm}_"

    def locked(self) -> dict[str, Any]:
        """Only what the profile states, so that a later release's new key changes no frozen agent's identity."""
        return self.stated | ({"model": self.model_hash} if self.model_hash else {})

    def kinematics_options(self) -> dict[str, Any]:
        arms = {name: arm.model_dump(mode="json", exclude={"gripper"}) for name, arm in self.arms.items()}
        return {"model": str(self.files[1]) if self.model else None, "arms": arms}


def load_embodiment(name_or_path: str, folder: Path) -> Embodiment:
    path = _profile_file(name_or_path, folder)
    try:
        text = read_text(path)
        with yaml_errors(path):
            document = yaml.load(text, StrictLoader)
    except InputError as error:
        raise ConfigurationError(str(error)) from None

    def place(*location: str | int) -> str:
        return f"{path}, line {line_of(yaml.compose(text, StrictLoader), location)}"

    try:
        profile = Profile.model_validate({} if document is None else document)
    except ValidationError as error:
        lines = [f"{place(*each['loc'])}: {explain_in(Profile, each)}" for each in error.errors()]
        raise ConfigurationError("\n".join(lines)) from None
    kinematics = None if profile.kinematics == MUJOCO and profile.model is None else profile.kinematics
    for name, arm in profile.arms.items():
        if kinematics == MUJOCO and arm.tip is None:
            raise ConfigurationError(f"{place('arms', name)}: arms.{name}.tip: is required")
    contents: dict[Path, bytes] = {}
    if profile.model is not None:
        model = _plain(path.parent / expanded(profile.model))
        try:
            _gather(model, model.parent, contents)
        except InputError as error:
            raise ConfigurationError(f"{place('model')}: model: {error}") from None
    return Embodiment(
        **dict(profile) | {"kinematics": kinematics},
        file=path,
        files=[path, *contents],
        model_hash=_hash(contents) if contents else None,
        stated=profile.model_dump(mode="json", exclude_unset=True, exclude={"format", "model"}),
    )


def _plain(path: Path) -> Path:
    """Without `..`, but with its links, so that a file that was named inside a project stays inside it."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _profile_file(name_or_path: str, folder: Path) -> Path:
    if name_or_path in BUILT_IN:
        return _BUILT_IN_FOLDER / name_or_path / PROFILE_FILE
    path = _plain(folder / expanded(name_or_path))
    if is_folder(path):
        return path / PROFILE_FILE
    if not os.path.exists(path):  # noqa: PTH110
        raise ConfigurationError(
            f"{path}: no such file, and the built-in embodiments are: {', '.join(BUILT_IN)}"
            + did_you_mean(name_or_path, BUILT_IN)
        )
    if path.suffix.lower() in (".urdf", ".xml", ".mjcf", ".xacro"):
        raise ConfigurationError(f"{path}: an embodiment is a YAML profile, which names this file as its `model`")
    return path


def _gather(file: Path, top: Path, contents: dict[Path, bytes]) -> None:
    """Finds files as `engine/portable/robot_model.py` does."""
    if file in contents:
        return
    contents[file] = read_bytes(file)
    for element in _elements(file, contents[file]):
        if element.tag in ("include", "model") and (name := element.get("file")):
            found = _plain(top / name if os.path.exists(top / name) else file.parent / name)  # noqa: PTH110
            _gather(found, top if element.tag == "include" else found.parent, contents)


def _elements(file: Path, data: bytes) -> Iterator[ElementTree.Element]:
    """Without namespaces, since exporters write prefixes that they never declare."""
    builder, parser = ElementTree.TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    try:
        parser.Parse(_LAX.sub(lambda found: b"\n" * found[0].count(b"\n"), data), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise InputError(f"{file}: not usable XML: {error}") from None
    return builder.close().iter()


def _hash(contents: dict[Path, bytes]) -> str:
    """git may change line ends in a checkout."""
    digests = (hashlib.sha256(data.replace(b"\r\n", b"\n")).digest() for data in contents.values())
    return f"sha256:{hashlib.sha256(b''.join(digests)).hexdigest()}"
