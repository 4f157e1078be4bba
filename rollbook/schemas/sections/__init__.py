"""The sections of `rollbook.yaml`, one a file."""
