"""Search over one snapshot. Later pages are not filtered out of the index; they were never in it."""

from dataclasses import dataclass

from rollbook.retrieval.search.dense import Embeddings
from rollbook.retrieval.search.ranking import Mode, Ranking
from rollbook.retrieval.snapshot import Snapshot


@dataclass(frozen=True)
class Hit:
    page: int
    file: str
    score: float
    text: str


class SearchIndex:
    """It never changes once it is built, so threads may share it."""

    def __init__(self, snapshot: Snapshot, mode: Mode = "lexical", embeddings: Embeddings | None = None) -> None:
        self.snapshot = snapshot
        self.method = mode if mode == "lexical" or embeddings is None else f"{mode}:{embeddings.model.name}"
        self._ranking = Ranking([page.text for page in snapshot.pages], mode, embeddings)

    def search(self, query: str, k: int) -> list[Hit]:
        """The best passage of each of the best `k` pages. Between equal scores, the later page comes first."""
        pages = self.snapshot.pages
        return [
            Hit(pages[match.position].number, pages[match.position].file, match.score, match.passage)
            for match in self._ranking.best(query, k)
        ]


def case_status(snapshot: Snapshot) -> dict[str, object]:
    return {
        "case_id": snapshot.case_id,
        "timestep": snapshot.timestep,
        "pages_visible": len(snapshot.pages),
        "max_visible_page": snapshot.pages[-1].number if snapshot.pages else 0,
    }
