"""Under root, rooms run as `nobody`, who may not enter a folder such as /root. So root mounts its files elsewhere."""

import stat
from pathlib import Path

from rollbook.retrieval.workspace import User
from rollbook.schemas.errors import SandboxError

# In a mount namespace of its own.
_RELAY_FOLDER = "/dev/shm"
_RELAY = f"""
refuse() {{
    echo "commands run as nobody, who cannot reach $1, and without CAP_SYS_ADMIN root cannot mount it for them."
    echo "Move it to a folder that all may enter, such as /opt, or run Rollbook as an ordinary user."
    exit 1
}}
[ "$0" = apart ] || {{ unshare --mount true && exec unshare --mount sh -c "$0" apart "$@"; refuse "$1"; }}
mount -n -t tmpfs -o mode=755 relay {_RELAY_FOLDER} || refuse "$1"
while [ "$1" != -- ]; do
    if [ -d "$1" ]; then mkdir "$2"; else : >"$2"; fi
    mount -n --rbind "$1" "$2" || refuse "$1"
    shift 2
done
shift
exec "$@"
"""


class Relay:
    """For one start of a program as `user`. With None, which is the worker's own, it changes nothing."""

    def __init__(self, user: User | None) -> None:
        self._user = user
        self._places: dict[Path, Path] = {}

    def reach(self, path: Path) -> Path:
        """Where the program finds it."""
        if self._user is None or _all_may_reach(path):
            return path
        return self._places.setdefault(path, Path(_RELAY_FOLDER, str(len(self._places))))

    def starting(self, argv: list[str]) -> list[str]:
        if self._user:  # Python would copy the whole worker to do this, and `setpriv` takes longer to start
            argv = ["unshare", f"--setuid={self._user.uid}", f"--setgid={self._user.gid}", *argv]
        pairs = [str(word) for pair in self._places.items() for word in pair]
        return ["sh", "-c", _RELAY, _RELAY, *pairs, "--", *argv] if pairs else argv


def _all_may_reach(path: Path) -> bool:
    try:
        return all(folder.stat().st_mode & stat.S_IXOTH for folder in path.parents)
    except OSError as error:
        raise SandboxError(f"a mount has gone: {error}") from None
