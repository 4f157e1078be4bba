"""The hashes that pins files hold. The recipes are gsj's, and are a stored format."""

import hashlib
import json

UNHASHABLE = "unhashable"  # which no pins file may approve


def text_hash(text: str) -> str:
    try:
        return hashlib.sha256(text.encode()).hexdigest()
    except UnicodeEncodeError:  # JSON can spell half of a surrogate pair
        return UNHASHABLE


def json_hash(value: object) -> str:
    try:
        return text_hash(json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"), allow_nan=False))
    except (TypeError, ValueError, RecursionError):
        return UNHASHABLE


def git_blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()


NO_SYSTEM_PROMPT, NO_TOOLS = text_hash(""), json_hash([])
