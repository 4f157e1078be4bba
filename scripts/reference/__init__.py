"""Writes docs/reference's generated pages and rollbook.schema.json. `make reference` runs it, and tests hold them."""
