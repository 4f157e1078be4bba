"""One repository on the Hugging Face hub. Whatever its cache has is taken from there.

Its client is imported on first use, since that takes long and most workers have no frozen agent.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rollbook.engine.frozen.hashing import file_hash
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.files.paths import is_file, is_folder

_SHA256 = re.compile(r"[0-9a-f]{64}")
_COMMIT = re.compile(r"[0-9a-f]{40,64}")


class HubError(ConfigurationError):
    pass


class NotOnTheHub(HubError):
    pass


def has_an_owner(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) is not None


class Repository:
    """Without a revision it is at the cached one, which is what a run would load, or else at the newest."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        from huggingface_hub import constants
        from huggingface_hub.file_download import repo_folder_name

        self.name = name
        self._listed: dict[str, str | None] | None = None
        with self._asking():
            self._cache = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=name, repo_type="model"))
            main = self._cache / "refs" / "main"
            revision = revision or (main.read_text().strip() if is_file(main) else None)
            self.revision = revision if revision and _COMMIT.fullmatch(revision) else self._list(revision)

    @property
    def cached(self) -> Path | None:
        """It may hold only some of the files."""
        return folder if is_folder(folder := self._cache / "snapshots" / self.revision) else None

    def names(self) -> list[str]:
        if self._listed is None:
            with self._asking():
                self._list(self.revision)
        return [*(self._listed or ())]

    def hashes(self, names: Sequence[str]) -> dict[str, str]:
        """The hub knows the SHA-256 of each large file, so only small ones are fetched."""
        with self._asking():
            return {name: (self._listed or {}).get(name) or self._hash(name) for name in names}

    def fetch(self, names: Sequence[str]) -> Path:
        from huggingface_hub import hf_hub_download

        with self._asking():
            for name in names:
                hf_hub_download(self.name, name, revision=self.revision)
        return self._cache / "snapshots" / self.revision

    def _hash(self, name: str) -> str:
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        if not (self.cached and is_file(self.cached / name)):
            tag = get_hf_file_metadata(hf_hub_url(self.name, name, revision=self.revision)).etag
            if tag and _SHA256.fullmatch(tag):  # a mirror's listing may lack it
                return tag
        return file_hash(self.fetch([name]) / name)

    def _list(self, revision: str | None) -> str:
        from huggingface_hub import HfApi

        info = HfApi().model_info(self.name, revision=revision, files_metadata=True, timeout=60)
        self._listed = {file.rfilename: file.lfs.sha256 if file.lfs else None for file in info.siblings or ()}
        if not info.sha:
            raise ValueError("it names no revision")
        return info.sha

    @contextmanager
    def _asking(self) -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
        except ConfigurationError:
            raise
        except Exception as error:  # its HTTP client's errors have no narrower base
            is_unknown = isinstance(error, errors.RepositoryNotFoundError)
            kind = NotOnTheHub if is_unknown and not isinstance(error, errors.GatedRepoError) else HubError
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise kind(f"{self.name!r} is no folder, and cannot be had from the Hugging Face hub: {cause}") from None
