from scripts.reference.writing import generated_pages


def test_the_reference_is_what_the_code_gives():
    pages = generated_pages()
    assert {path.stem for path in pages} == {"api", "commands", "configuration", "events", "findings", "views"}
    assert [path.name for path, text in pages.items() if path.read_text() != text] == [], "run `make reference`"
