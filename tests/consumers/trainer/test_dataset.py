import pytest
from torch.utils.data import DataLoader, IterableDataset

import rollbook
from tests.support.project import finish

TORCH_COMES_LATER = """
import sys, rollbook

with rollbook.connect() as book:
    batches = book.subscribe("run")
    assert isinstance(batches, rollbook.Subscription) and next(iter(batches)).to_numpy(packed=True)
    assert "torch" not in sys.modules
    from torch.utils.data import DataLoader

    print([batch.index for batch in DataLoader(batches, batch_size=None)])
"""


@pytest.fixture
def book(project):
    project.cli("run", project.tasks([{"prompt": "?" * n} for n in range(1, 4)]), "--run", "run")
    with rollbook.connect(project.file) as book:
        yield book


def test_what_a_data_loader_yields_can_be_committed_and_restored(book):
    batches = book.subscribe("run")
    assert isinstance(batches, IterableDataset)
    loader, checkpoints = DataLoader(batches, batch_size=None), []
    for batch in loader:
        batches.commit(batch)
        checkpoints.append(loader.dataset.state_dict())
    assert len(checkpoints) == 3 and list(book.subscribe("run")) == []
    loader.dataset.load_state_dict(checkpoints[0])
    assert [batch.index for batch in loader] == [1, 2]


@pytest.mark.slow
def test_torch_is_not_imported_unasked_and_may_come_after_subscribing(book, project):
    assert finish(project.python("-c", TORCH_COMES_LATER)) == "[1, 2]\n"


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_data_loaders_workers_are_refused_and_no_batch_is_lost(book, start):
    batches = book.subscribe("run")
    with pytest.raises(rollbook.InputError, match="num_workers=0"):
        next(iter(DataLoader(batches, batch_size=None, num_workers=1, multiprocessing_context=start)))
    assert [batch.index for batch in batches] == [0, 1, 2]
