"""One broker for all of xdist's workers. The first that needs it starts it, and stops it when all have finished."""

import fcntl
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.broker import kafka_broker


@contextmanager
def shared_broker(folder):
    address = folder / "broker-address"
    with (folder / "broker-users").open("w") as users, (folder / "broker-turn").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        fcntl.flock(users, fcntl.LOCK_SH)
        if address.exists():
            found = address.read_text()
            fcntl.flock(turn, fcntl.LOCK_UN)
            yield found
            fcntl.flock(users, fcntl.LOCK_UN)  # closing is not enough if a test has forked
            return
        with kafka_broker(Path(tempfile.mkdtemp(prefix="kafka", dir=folder))) as started:
            address.write_text(started)
            fcntl.flock(turn, fcntl.LOCK_UN)
            try:
                yield started
            finally:
                fcntl.flock(users, fcntl.LOCK_EX)
                address.unlink()  # whoever comes later starts another
