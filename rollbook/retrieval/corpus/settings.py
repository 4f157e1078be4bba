"""What `corpus.yaml` may say. The keys are gsj's; all are optional, and so is the file."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints, model_validator

from rollbook.retrieval.corpus.layout import SETTINGS_FILE, FaultyFile, read_plain_text
from rollbook.retrieval.corpus.yaml_files import Document


def _no_credential(url: str) -> str:
    if re.match(r"https?://[^/]*@", url, re.IGNORECASE):
        raise ValueError("holds a user name or a password; keep credentials out of the corpus")
    return url


Text = Annotated[str, StringConstraints(min_length=1)]
Url = Annotated[Text, AfterValidator(_no_credential)]


class Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, keys: object) -> object:
        if not isinstance(keys, dict):
            return keys
        return {key: value for key, value in keys.items() if value is not None or key not in cls.model_fields}


class ForgejoSettings(Keys):
    base_url: Url | None = None


class McpSettings(Keys):
    url_base: Url | None = None


class GitSettings(Keys):
    name: Text | None = None
    email: Text | None = None
    date: Text | None = None


class CorpusSettings(Keys):
    name: Text | None = None
    owner: Text | None = None
    forgejo: ForgejoSettings = ForgejoSettings()
    mcp: McpSettings = McpSettings()
    git: GitSettings = GitSettings()
    sandbox_image: Text | None = None


def read_settings(root: Path) -> CorpusSettings:
    path = root / SETTINGS_FILE
    if not path.exists() and not path.is_symlink():
        return CorpusSettings()
    document = Document(read_plain_text(path), path)
    keys = document.value
    if isinstance(keys, dict) and "eval_case_ids" in keys:
        del keys["eval_case_ids"]
        document.object_to(["eval_case_ids"], "eval_case_ids: is not read; put those cases under eval/cases")
    settings = document.parse(CorpusSettings, keys)
    if settings is None or document.problems:
        raise FaultyFile(path, *document.problems)
    return settings
