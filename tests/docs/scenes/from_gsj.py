"""The reader has gsj's corpus, pins and traces."""

import shutil

from tests.support.needs import shared_data


def prepare(folder, request):
    shutil.copytree(shared_data("gsj"), folder / "gsj")
