"""The ledger's bulk decoder, which may vouch only for records that the codec reads."""

from rollbook.consumers.ledger.columns import COLUMNS_OF
from rollbook.consumers.ledger.decoding import decode_many
from rollbook.schemas import codec
from tests.fuzz.targets import events

KIND_BY_HEADER = {codec.header_of(kind): kind for kind in COLUMNS_OF}


def seeds():
    return [record for record in events.seeds() if record[:10] in KIND_BY_HEADER]


def read(data):
    if (kind := KIND_BY_HEADER.get(data[:10])) and decode_many(kind, [data])[1][0]:
        codec.decode(kind.topic, data)
