"""Every release opens, whole, the homes that `stored_home.py` stored."""

import json
import shutil

import pytest

import rollbook
from rollbook.infra.log.base import FORMAT_VERSION
from tests.end_to_end.stored_home import configure, read_whole
from tests.end_to_end.test_upgrade import begins_as, unpack
from tests.support.checkpoints import mark_in


@pytest.fixture(params=range(9, FORMAT_VERSION + 1))
def as_read(project, model, request):
    configure(project, model)
    return unpack(project, request.param)


@pytest.mark.parametrize("ledger", ["kept", "rebuilt"])
def test_every_view_export_blob_and_archive_reads_as_it_did(project, as_read, ledger):
    if ledger == "rebuilt":
        shutil.rmtree(project.config.home / "ledger")
    now = json.loads(json.dumps(read_whole(project)))
    for part in ("views", "exports"):
        assert [name for name, rows in as_read[part].items() if not begins_as(now[part][name], rows)] == []
    assert (now["blobs"], now["archived"]) == (as_read["blobs"], as_read["archived"])


def test_its_pins_still_approve_its_configuration_and_its_run_gives_the_same_tokens(project, as_read):
    project.cli("cancel", "training")  # whose weights have the model server
    arguments = "--skip-invalid", "--run", "again", "-n", 2, "--pins", project.folder / "pins.json"
    assert "6 accepted" in project.cli("run", project.folder / "tasks.jsonl", *arguments).out
    traces = [
        [row["traces"] for row in rows] for rows in (project.exported("again", "--all"), as_read["exports"]["finished"])
    ]
    assert begins_as(*traces)


def test_its_trainer_goes_on_from_its_checkpoint_with_its_published_weights(project, model, as_read):
    project.serve()
    with rollbook.connect(project.file) as book:
        batches, served = book.subscribe("training", order="task", timeout=90), []
        batches.load_state_dict(as_read["checkpoint"])
        served += [next(batches), next(batches)]
        assert served[0].fingerprint == as_read["fingerprints"][1]
        assert ({each.policy_version for each in served[1].episodes}, mark_in(model.weights)) == ({2}, 2)
