"""Loads an MJCF or URDF file as a skeleton: bodies, joints and sites, so that no mesh or inertia has to be right."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

import mujoco

# Every other element is left out.
_MJCF = {"compiler", "default", "asset", "model", "worldbody", "body", "frame", "replicate", "attach", "include"}
_MJCF |= {"joint", "freejoint", "site", "equality"}
_OF_A_URDF_JOINT = ("origin", "parent", "child", "axis", "limit", "mimic")
_OF_THE_COMPILER = ("angle", "eulerseq", "autolimits", "coordinate")
_SIZES = {"xyz": 3, "rpy": 3, "lower": 1, "upper": 1, "multiplier": 1, "offset": 1}
# ROS and MuJoCo accept `--` in a comment, and a declaration that is not first, where XML does not.
_LAX = re.compile(rb"<!--.*?-->|(?<=.)<\?xml\s.*?\?>", re.DOTALL)


@dataclass(frozen=True)
class Coupling:
    """A joint whose position is a polynomial of another's, both counted from their reference positions."""

    leader: str
    coefficients: tuple[float, ...]  # the constant first


def load_model(file: Path) -> tuple[Any, dict[str, Coupling]]:
    """The compiled model, and the joints that follow others. Raises ValueError."""
    root = _parsed(file)
    parts: dict[str, bytes] = {}
    couplings = {}
    if root.tag == "robot":
        couplings = _strip_urdf(root, file)
    elif root.tag == "mujoco":
        _strip_mjcf(root, [file], file.parent, parts)
    else:
        raise ValueError(f"{file}: should be MJCF or URDF, which begin with <mujoco> or <robot>, not <{root.tag}>")
    try:
        spec = mujoco.MjSpec.from_string(ElementTree.tostring(root, "unicode"), parts)
        model = spec.compile()
    except ValueError as error:
        # Its line numbers are those of the skeleton.
        cause = str(error).removeprefix("XML Error: ").removeprefix("Error: ").partition(", line ")[0]
        raise ValueError(f"{file}: MuJoCo cannot load it: {'; '.join(cause.strip().splitlines())}") from None
    for index in range(model.neq):
        # The skeleton has no other kind.
        if model.eq_active0[index] and model.eq_obj2id[index] >= 0:
            follower, leader = (model.joint(ids[index]).name for ids in (model.eq_obj1id, model.eq_obj2id))
            couplings[follower] = Coupling(leader, tuple(model.eq_data[index, :5]))
    return model, couplings


def _parsed(file: Path) -> ElementTree.Element:
    """Without namespaces, since exporters write prefixes that they never declare."""
    builder, parser = ElementTree.TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    try:
        parser.Parse(_LAX.sub(lambda found: b"\n" * found[0].count(b"\n"), file.read_bytes()), True)
    except OSError as error:
        raise ValueError(f"{file}: cannot be read: {error.strerror}") from None
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise ValueError(f"{file}: not usable XML: {error}") from None
    root = builder.close()
    if any(element.tag.startswith("xacro:") for element in root.iter()):
        raise ValueError(f"{file}: has xacro macros; run `xacro` on it, and name the URDF that it writes")
    return root


def _strip_urdf(root: ElementTree.Element, file: Path) -> dict[str, Coupling]:
    """Takes out its `mimic` elements too, and returns them."""
    couplings = {}
    root[:] = [*root.findall("link"), *root.findall("joint")]
    for link in root.findall("link"):
        link[:] = []
    for joint in root.findall("joint"):
        joint[:] = [part for tag in _OF_A_URDF_JOINT if (part := joint.find(tag)) is not None]  # the first, as in ROS
        name, kind = joint.get("name", ""), joint.get("type")
        for part in joint:
            for key in _SIZES.keys() & part.attrib.keys():
                if not _has_numbers(text := part.attrib[key], _SIZES[key]):
                    amount = "a number" if _SIZES[key] == 1 else "3 numbers with spaces between them"
                    raise ValueError(f"{file}: joint {name!r}: <{part.tag}> {key} should be {amount}, not {text!r:.80}")
        if (limit := joint.find("limit")) is not None:
            # URDF reads an absent bound as 0, and has none on a continuous joint, whatever the file says.
            is_bounded = kind in ("revolute", "prismatic") and limit.attrib.keys() & {"lower", "upper"}
            limit.attrib = {key: limit.get(key, "0") for key in ("lower", "upper") if is_bounded}
        if (mimic := joint.find("mimic")) is not None:
            joint.remove(mimic)
            if kind != "fixed":
                line = float(mimic.get("offset", 0)), float(mimic.get("multiplier", 1))
                couplings[name] = Coupling(mimic.get("joint", ""), line)
    # A tool's frame is a link on a fixed joint, which MuJoCo would merge into its parent.
    compiler = {"fusestatic": "false", "boundmass": "1", "boundinertia": "1"}
    ElementTree.SubElement(ElementTree.SubElement(root, "mujoco"), "compiler", compiler)
    return couplings


def _has_numbers(text: str, count: int) -> bool:
    try:
        return [math.isfinite(float(word)) for word in text.split()] == [True] * count
    except ValueError:
        return False


def _strip_mjcf(element: ElementTree.Element, trail: list[Path], top: Path, parts: dict[str, bytes]) -> None:
    """Puts the skeleton of each file that it names into `parts`. `trail` is the files that led here."""
    kept = []
    for child in element:
        if child.tag not in _MJCF:
            continue
        _strip_mjcf(child, trail, top, parts)
        if child.tag == "compiler":
            child.attrib = {key: value for key, value in child.items() if key in _OF_THE_COMPILER}
        elif child.tag == "site":
            child.attrib.pop("material", None)
        elif child.tag == "body":
            ElementTree.SubElement(child, "inertial", pos="0 0 0", mass="1", diaginertia="1 1 1")
        elif child.tag in ("include", "model") and (name := child.get("file")):
            file = Path(os.path.normpath(top / name if (top / name).exists() else trail[-1].parent / name))
            if file in trail:
                raise ValueError(f"{trail[-1]}: includes {name}, and so itself")
            if (part := _parsed(file)).tag != "robot":
                _strip_mjcf(part, [*trail, file], top if child.tag == "include" else file.parent, parts)
            elif _strip_urdf(part, file):
                raise ValueError(f"{file}: has <mimic> joints, which are read only if it is the profile's own `model`")
            if len(part) == 0:  # MuJoCo refuses an empty file
                continue
            child.set("file", key := f"part-{len(parts)}.xml")
            parts[key] = ElementTree.tostring(part)
        kept.append(child)
    element[:] = kept
