"""The `blobs` setting."""

Blobs = str
