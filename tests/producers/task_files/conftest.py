import pytest

from rollbook.producers.task_files import byte_stream, text_stream
from rollbook.producers.task_files.source import open_source
from rollbook.schemas.errors import InputError


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "tasks"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(saved):
    """Text or bytes go through a file. Gives (number, value) pairs, with a faulty row as `fault: CAUSE`."""

    def read_all(source):
        with open_source(
            saved(source) if isinstance(source, str | bytes) else source, ["prompt", "question"]
        ) as opened:
            return [
                (number, f"fault: {value}" if isinstance(value, InputError) else value)
                for batch in opened.batches
                for number, value in zip(*batch, strict=True)
            ]

    return read_all


@pytest.fixture
def values(read):
    return lambda source: [value for _, value in read(source)]


@pytest.fixture
def chunks_of(monkeypatch):
    """Cuts every text into chunks of this size, so that each of its bytes comes to lie at an edge."""

    def cut(size):
        monkeypatch.setattr(byte_stream.ByteStream, "chunks", lambda stream: iter(lambda: stream.read(size), b""))
        monkeypatch.setattr(text_stream, "_HEAD_BYTES", 24)

    return cut
