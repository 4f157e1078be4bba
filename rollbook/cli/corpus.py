"""`corpus validate`, `build`, `verify` and `import`."""

from argparse import Namespace

from rollbook.cli.common import config_of
from rollbook.retrieval.corpus.folder import Corpus
from rollbook.schemas.errors import ConfigurationError, InputError


def corpus_of(arguments: Namespace) -> Corpus:
    """The one in the FOLDER argument, which needs no configuration; else the configured one."""
    if (folder := getattr(arguments, "folder", None)) is not None:
        if not folder.is_dir():
            raise InputError(f"{folder}: {'is not a folder' if folder.exists() else 'no such folder'}")
        return Corpus(folder)
    config = config_of(arguments)
    if (corpus := Corpus.configured(config)) is None:
        raise ConfigurationError(f"{config.file}: names no `corpus`; add one, or give the corpus's folder")
    return corpus
