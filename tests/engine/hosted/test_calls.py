"""Starting a service, and what its callers get."""

import importlib.metadata
import logging
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

from rollbook.engine.services.hosting import ServiceRefusal
from rollbook.schemas import secrets
from rollbook.schemas.errors import ConfigurationError
from tests.support.hosted import is_alive, printing, probe, script_nvidia_smi


async def facts(hosted, name="a"):
    return await hosted.call(name, "facts", [], {})


async def test_methods_take_and_return_arrays_and_keep_their_state(site):
    image = np.random.default_rng(0).integers(0, 256, (1200, 1400, 3), np.uint8)
    async with site.open(a=probe()) as hosted:
        for each in await hosted.call("a", "echo", [{"image": image}], {"twice": True}):
            np.testing.assert_array_equal(each["image"], image, strict=True)
        assert await hosted.call("a", "add", [1], {"b": 2}) == 3
        assert [await hosted.call("a", name, [], {}) for name in ("later", "inherited")] == ["awaited", "ours"]
        first, second = await facts(hosted), await facts(hosted)
        assert (first["count"], second["count"], first["is_main_thread"]) == (1, 2, True)
        assert hosted.methods("a")["echo"] == "echo(value=None, *, twice: bool = False)  # Gives it back."
        assert hosted.methods("a")["add"] == "add(a, b)"
    assert not is_alive(first["pid"])
    assert [path.name for path in (site.folder / "logs").iterdir()] == ["a.log"]


async def test_mistakes_are_refused_without_a_path_and_the_service_goes_on(site):
    paths = f"{site.folder}/w.pt, '/opt/my models/x.bin' and /usr/lib/y.so, not a/b/c or http://h/p/q"
    mistakes = [
        *(
            (name, [], "has no method .*; it has: inherited, echo")
            for name in ("_private", "size", "limit", "__init__")
        ),
        ("encode", [1], "has no method 'encode'"),  # a library's base class has it
        (["echo"], [], "has no method"),
        ("add", [1], r"a\.add: TypeError: .*missing.*; it is add\(a, b\)$"),
        ("echo", [{1}], "a set cannot be sent"),
        ("echo", [{"$array": 1}], "cannot be read"),
        ("unsendable", [], "its result: a set cannot be sent"),
        ("leave", [], "SystemExit: goodbye"),
        ("fail", ["x" * 10**6], "ValueError: x{1000,2000}$"),
        ("fail", [paths], r"ValueError: \.{3}/w.pt, '\.{3}/x.bin' and \.{3}/y.so, not a/b/c or http://h/p/q$"),
    ]
    async with site.open(a=probe()) as hosted:
        for method, args, message in mistakes:
            with pytest.raises(ServiceRefusal, match=message):
                await hosted.call("a", method, args, {})
        with pytest.raises(ServiceRefusal, match=r"there is no service 'b'; there are: a$"):
            await hosted.call("b", "echo", [], {})
    assert site.events() == ["load:probe"]
    assert "Traceback" in (site.folder / "logs" / "a.log").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"code": "absent:Probe"}, "there is no module 'absent'"),
        ({"code": "probe:Absent", "mode": "on_demand"}, "has no class 'Absent'"),
        ({"code": "builtins:object"}, "has no public method"),
        ({"options": {"colour": 1}}, "unexpected keyword argument 'colour'"),
        ({"options": {"label": "torn"}}, r"exited with status 1\. Its log, .*b\.log, ends:.*the checkpoint is torn"),
        ({"options": {"label": "stuck"}, "start_timeout": 0.5}, r"was not ready within 0\.5 seconds"),
        ({"python": "env/bin/python"}, r"\.python: 'env/bin/python' is not a program"),
        ({"weights": "./absent.pt"}, r"\.weights: .*absent\.pt does not exist$"),
        ({"weights": "nobody/nothing"}, r"\.weights: .* does not exist, and the download of nobody/nothing"),
    ],
)
async def test_a_service_that_cannot_start_says_why_and_stops_the_others(site, monkeypatch, settings, message):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    site.touch("broken-torn")
    site.touch("slow-stuck")
    with pytest.raises(ConfigurationError, match=rf"(?s)rollbook\.yaml: services\.b.*{message}"):
        async with site.open(a=probe(), b=probe() | settings):
            pass
    assert not any(map(is_alive, site.pids()))


async def test_weights_are_a_path_or_a_name_on_the_hub(site, tmp_path, monkeypatch):
    snapshot = tmp_path / "hub" / "models--lab--eyes" / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    site.touch("w.pt")
    async with site.open(a=probe(weights="w.pt"), b=probe(weights=f"lab/eyes@{snapshot.name}")) as hosted:
        assert [(await facts(hosted, name))["weights"] for name in "ab"] == [str(site.folder / "w.pt"), str(snapshot)]


async def test_residents_start_together(site):
    (site.folder / "pair.py").write_text(
        "from probe import *\n"
        "class Pair(Probe):\n"
        "    def __init__(self, own, other): Path(own).touch(); wait_for(other)\n"
    )
    a, b = ({"code": "pair:Pair", "options": {"own": x, "other": y}, "start_timeout": 90} for x, y in ("xy", "yx"))
    async with site.open(a=a, b=b) as hosted:
        assert await hosted.call("b", "echo", [1], {}) == 1


async def test_each_gets_its_gpu_and_no_secret(site, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "rollbook")
    script_nvidia_smi(site.folder, monkeypatch, printing("0, GPU-a, 99999", "1, GPU-b, 4096", "2, GPU-c, 8192"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    monkeypatch.setattr(secrets, "_withheld", {"BROKER_WORD"})
    hidden = {"BROKER_WORD", "OTHERS_WORD", "VLLM_API_KEY", "ROLLBOOK_GIT_TOKEN", "ROLLBOOK_HOSTED_TOKEN"}
    for name in hidden:
        monkeypatch.setenv(name, "hush")
    services = {"a": probe(gpu_memory="3GiB"), "b": probe(gpu_memory="7GiB"), "c": probe(token_env="OTHERS_WORD")}
    async with site.open(**services) as hosted:
        found = [(await facts(hosted, name))["environment"] for name in "abc"]
    assert [each["CUDA_VISIBLE_DEVICES"] for each in found] == ["1", "2", "1,2"]
    assert not hidden & found[0].keys()
    assert "Service b: resident, 7.0 GiB on GPU 2, which has 8.0 GiB free" in caplog.messages


def python_with(folder, *distributions):
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for distribution in map(importlib.metadata.distribution, distributions):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            (packages / top).symlink_to(distribution.locate_file(top))


async def test_another_python_needs_only_numpy(site, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python_with(site.folder / "env", "numpy")
    async with site.open(a=probe(python="env/bin/python")) as hosted:
        assert (await hosted.call("a", "add", [np.ones(2), 1], {})).tolist() == [2, 2]
        found = await facts(hosted)
    assert not found["has_rollbook"] and not [entry for entry in found["path"] if "rollbook/engine" in entry]


async def test_the_kinematics_load_without_rollbook(site, monkeypatch):
    pytest.importorskip("mujoco")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python_with(site.folder / "env", "numpy", "mujoco", "typing_extensions")  # older releases of mujoco import it
    monkeypatch.setenv("MUJOCO_GL", "disable")
    code = "rollbook.engine.portable.kinematics:Kinematics"
    async with site.open(a={"code": code, "python": "env/bin/python", "mode": "on_demand"}) as hosted:
        assert {"fk", "ik", "plan"} <= hosted.methods("a").keys()
