"""One module a page. Its `page()` gives the text of docs/reference/NAME.md."""
