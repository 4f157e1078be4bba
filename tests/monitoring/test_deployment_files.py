"""The deployment files agree with the product and with each other. No container is started."""

import json
import re
from pathlib import Path

import pytest
import yaml

from rollbook.cli.parsers.tree import build_parser
from rollbook.cli.serving.role_names import ROLES
from rollbook.schemas.config_file import load_config

ROOT = Path(__file__).parents[2]
COMPOSE, KUBERNETES = ROOT / "deploy" / "compose", ROOT / "deploy" / "kubernetes"
SECONDS_TO_EXIT = 20  # after the drain


def documents(path):
    return [*yaml.safe_load_all(path.read_text())]


def roles_of(command):
    arguments = build_parser().parse_args(command)
    assert arguments.command == "rollbook serve"
    return arguments.roles


@pytest.fixture
def manifests():
    [kustomization] = documents(KUBERNETES / "kustomization.yaml")
    return [each for name in kustomization["resources"] for each in documents(KUBERNETES / name)]


def test_the_image_has_what_the_package_is_built_from_and_is_not_roots():
    text = (ROOT / "Dockerfile").read_text()
    copied = {name for line in re.findall(r"^COPY (.+)", text, re.MULTILINE) for name in line.split()[:-1]}
    assert copied == set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / name).exists() for name in copied)
    assert roles_of(json.loads(re.findall(r"^CMD (.+)", text, re.MULTILINE)[0])) == []
    rights = documents(KUBERNETES / "pod.yaml")[0]["spec"]["template"]["spec"]["securityContext"]
    assert f"\nUSER {rights['runAsUser']}:{rights['runAsGroup']}\n" in text and rights["runAsUser"] != 0


def test_the_compose_stack():
    config, services = (
        load_config(COMPOSE / "project/rollbook.yaml"),
        documents(COMPOSE / "compose.yaml")[0]["services"],
    )
    ours = {name: service for name, service in services.items() if "build" in service}
    assert sorted(role for service in ours.values() for role in roles_of(service["command"])) == sorted(ROLES)
    for service in ours.values():
        assert int(service["stop_grace_period"].removesuffix("s")) >= config.drain_seconds + SECONDS_TO_EXIT
        assert f"{config.monitoring.port})" in service["healthcheck"]["test"][-1]
        assert f"shared:{Path(config.blobs).parent}" in service["volumes"]
    assert f"ledger:{config.home}" in ours["control"]["volumes"]
    assert f"://{config.kafka.bootstrap}" in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    [[found]] = [job["dns_sd_configs"] for job in documents(COMPOSE / "prometheus.yaml")[0]["scrape_configs"]]
    assert (found["names"], found["port"]) == ([*ours], config.monitoring.port)
    assert all(port.startswith("127.0.0.1:") for service in services.values() for port in service.get("ports", ()))


def test_the_clones_own_compose_file_is_only_a_broker():
    assert [*documents(ROOT / "compose.yaml")[0]["services"]] == ["kafka"]


def test_the_pods(manifests):
    config = load_config(KUBERNETES / "rollbook.yaml")
    common = documents(KUBERNETES / "pod.yaml")[0]["spec"]["template"]
    [container], port = common["spec"]["containers"], config.monitoring.port
    assert common["spec"]["terminationGracePeriodSeconds"] >= config.drain_seconds + SECONDS_TO_EXIT
    assert (
        container["ports"][0]["containerPort"] == int(common["metadata"]["annotations"]["prometheus.io/port"]) == port
    )
    mounts = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
    assert (mounts[str(config.home)], mounts[str(Path(config.blobs).parent)]) == ("home", "shared")
    replicas = {}
    for spec in (each["spec"] for each in manifests if each["kind"] in ("Deployment", "StatefulSet")):
        pod = spec["template"]["spec"]
        volumes = [*common["spec"]["volumes"], *pod.get("volumes", ())]
        volumes += [claim["metadata"] for claim in spec.get("volumeClaimTemplates", ())]
        assert sorted(volume["name"] for volume in volumes) == sorted(mounts.values())
        replicas |= dict.fromkeys(roles_of(pod["containers"][0]["args"]), spec.get("replicas"))
    assert replicas == {"scheduler": 2, "validator": 2, "batcher": 2, "ledger": 1, "engine": None}


def test_scaling_follows_the_configuration(manifests):
    config = load_config(KUBERNETES / "rollbook.yaml")
    [scaling] = [each["spec"] for each in manifests if each["kind"] == "ScaledObject"]
    [target] = [each for each in manifests if each["kind"] == "Deployment" and "replicas" not in each["spec"]]
    assert scaling["scaleTargetRef"]["name"] == target["metadata"]["name"]
    assert scaling["maxReplicaCount"] == config.partitions
    assert int(scaling["triggers"][0]["metadata"]["threshold"]) == config.concurrency


def test_the_settings_that_are_commented_out_load_too(tmp_path):
    text = re.sub(r"(?m)^( *)# (\w+: )", r"\1\2", (KUBERNETES / "rollbook.yaml").read_text())
    (tmp_path / "rollbook.yaml").write_text(text)
    config = load_config(tmp_path / "rollbook.yaml")
    assert config.kafka.tls and config.kafka.sasl and config.corpus
