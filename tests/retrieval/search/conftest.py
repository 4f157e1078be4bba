import zlib

import numpy as np
import pytest

from rollbook.retrieval.search import model


class WordCounter:
    """Stands in for a SentenceTransformer. Its vectors depend on their batch far more than a real model's do."""

    def __init__(self):
        self.prompts = {"query": "", "document": ""}
        self.default_prompt_name = None
        self.max_seq_length = 64
        self.calls = []
        self.on_call = lambda: None

    def tokenizer(self, text, verbose):
        return {"input_ids": text.split()}

    def encode_document(self, texts, prompt, **options):
        self.calls.append([prompt + text for text in texts])
        self.on_call()
        vectors = np.zeros((len(texts), 512))
        vectors[:, 0] = sum(map(len, texts)) % 97 / 100
        for vector, text in zip(vectors, self.calls[-1], strict=True):
            for word in text.lower().split()[: self.max_seq_length]:
                vector[zlib.crc32(word.strip(".?").encode()) % 512] += 1
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    encode_query = encode_document

    def times_embedded(self, text):
        return sum(call.count(text) for call in self.calls)


@pytest.fixture
def encoder(monkeypatch):
    stand_in = WordCounter()
    monkeypatch.setattr(model, "_import_libraries", lambda: None)
    monkeypatch.setattr(model, "_load", lambda source, device: stand_in)
    monkeypatch.setattr(model, "_hub_revision", lambda name: name)
    return stand_in
