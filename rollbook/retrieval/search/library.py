"""What a process needs in order to search: the embedding model, its stored vectors and the decisions."""

import logging
import threading

from rollbook.retrieval.search.decisions import Decisions, read_decisions
from rollbook.retrieval.search.dense import Embeddings
from rollbook.retrieval.search.index import SearchIndex
from rollbook.retrieval.search.model import EmbeddingModel
from rollbook.retrieval.search.ranking import Mode
from rollbook.retrieval.search.vector_store import VectorStore
from rollbook.retrieval.snapshot import Snapshot
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError

logger = logging.getLogger(__name__)


class Library:
    """One for each process, shared by its threads. Making one loads nothing."""

    def __init__(self, config: Config) -> None:
        self.mode: Mode = config.search.mode or "hybrid"  # final once the model has been loaded
        self.decisions: Decisions | None = None  # set by `prepare`
        self._config = config
        self._embeddings: Embeddings | None = None
        self._loading = threading.RLock()
        self._closed = threading.Event()

    def prepare(self) -> None:
        """Load the model and the decisions. It blocks, and raises RollbookError."""
        with self._loading:
            path = self._config.decisions if self.decisions is None else None
            records = None if path is None else read_decisions(path)  # first, since the model takes seconds
            method = self._method(None)
            if records is not None:
                self.decisions = Decisions(records, *method)

    def index(self, snapshot: Snapshot, mode: Mode | None = None) -> SearchIndex:
        """It blocks while it embeds the pages that are new to the store."""
        return SearchIndex(snapshot, *self._method(mode))

    def close(self) -> None:
        """Embedding that is under way in another thread ends soon, with a RollbookError."""
        self._closed.set()
        if self._embeddings is not None:
            self._embeddings.close()

    def _method(self, asked: Mode | None) -> tuple[Mode, Embeddings | None]:
        if (asked or self.mode) == "lexical":
            return "lexical", None
        with self._loading:
            if self._embeddings is None and (asked or self.mode) != "lexical":
                self._load(may_do_without=asked is None)
            return asked or self.mode, self._embeddings

    def _load(self, may_do_without: bool) -> None:
        search = self._config.search
        try:
            model = EmbeddingModel(self._config.locate_model(search.model), search.device, self._closed)
        except ConfigurationError as error:
            if not may_do_without or search.mode or search.model_fields_set & {"model", "device"}:
                raise
            logger.warning("Search is lexical only; `search: {mode: lexical}` silences this. The cause: %s", error)
            self.mode = "lexical"
        else:
            store = VectorStore(self._config.home / "index" / f"vectors-{model.identity}.sqlite")
            self._embeddings = Embeddings(model, store)
