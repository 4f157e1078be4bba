"""A machine on which bubblewrap works."""


def prepare(folder, request):
    request.getfixturevalue("bubblewrap")
