"""One module a page. Its `page()` gives the text of its namesake in docs/reference."""
