"""Loads an MJCF or URDF file as a skeleton: bodies, joints and sites, so that no mesh or inertia has to be right."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

import mujoco

# Everything else is left out. A URDF's joint has its own `origin`, `parent`, `child`, `axis` and `limit`.
_MJCF = {"compiler", "default", "asset", "model", "worldbody", "body", "frame", "replicate", "attach", "include"}
_MJCF |= {"joint", "freejoint", "site", "equality"}
_URDF = {"robot": ("link", "joint"), "joint": ("origin", "parent", "child", "axis", "limit")}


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
        couplings = _mimics(file, root)
        _strip_urdf(root)
    elif root.tag == "mujoco":
        _strip_mjcf(root, [file], file.parent, parts)
    else:
        raise ValueError(f"{file}: should be MJCF or URDF, which begin with <mujoco> or <robot>, not <{root.tag}>")
    try:
        spec = mujoco.MjSpec.from_string(ElementTree.tostring(root, "unicode"), parts)
        spec.compiler.fusestatic = False  # a tool's frame is a body on a fixed joint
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
        parser.Parse(file.read_bytes().lstrip(), True)
    except OSError as error:
        raise ValueError(f"{file}: cannot be read: {error.strerror}") from None
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise ValueError(f"{file}: not usable XML: {error}") from None
    root = builder.close()
    if any(element.tag.startswith("xacro:") for element in root.iter()):
        raise ValueError(f"{file}: has xacro macros; run `xacro` on it, and name the URDF that it writes")
    return root


def _mimics(file: Path, root: ElementTree.Element) -> dict[str, Coupling]:
    couplings = {}
    for joint in root.findall("joint"):
        if (mimic := joint.find("mimic")) is not None and joint.get("type") != "fixed":
            try:
                line = float(mimic.get("offset") or 0), float(mimic.get("multiplier") or 1)
            except ValueError as error:
                raise ValueError(f"{file}: the <mimic> of joint {joint.get('name')!r}: {error}") from None
            couplings[joint.get("name", "")] = Coupling(mimic.get("joint", ""), line)
    return couplings


def _strip_urdf(root: ElementTree.Element) -> None:
    for element in root.iter():
        element[:] = [child for child in element if child.tag in _URDF.get(element.tag, ())]
    for joint in root.findall("joint"):
        for limit in joint.findall("limit"):
            # URDF reads an absent bound as 0, and has none on a continuous joint, whatever the file says.
            is_bounded = joint.get("type") != "continuous" and limit.attrib.keys() & {"lower", "upper"}
            limit.attrib = {key: limit.get(key, "0") for key in ("lower", "upper") if is_bounded}
    compiler = {"boundmass": "1", "boundinertia": "1", "fusestatic": "false"}
    ElementTree.SubElement(ElementTree.SubElement(root, "mujoco"), "compiler", compiler)


def _strip_mjcf(root: ElementTree.Element, trail: list[Path], top: Path, parts: dict[str, bytes]) -> None:
    """Puts the skeleton of each file that it names into `parts`."""
    for element in root.iter():
        element[:] = [child for child in element if child.tag in _MJCF]
        if element.tag == "site":
            element.attrib.pop("material", None)
        elif element.tag == "body":
            ElementTree.SubElement(element, "inertial", pos="0 0 0", mass="1", diaginertia="1 1 1")
        elif element.tag in ("include", "model") and (name := element.get("file")):
            file = Path(os.path.normpath(top / name if (top / name).exists() else trail[-1].parent / name))
            if file in trail:
                raise ValueError(f"{trail[-1]}: includes {name}, and so itself")
            part = _parsed(file)
            _strip_mjcf(part, [*trail, file], top if element.tag == "include" else file.parent, parts)
            element.set("file", key := f"part-{len(parts)}.xml")
            parts[key] = ElementTree.tostring(part)
