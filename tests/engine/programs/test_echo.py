from rollbook.engine.agents.programs.echo import masked


def test_secrets_in_options_are_hashed_wherever_they_are_echoed():
    def echo(token):
        options = {"environment": {"env": {"MINE": token}}, "model": {"api_key": "k-1", "effort": "low"}}
        return masked({"settings": options, "copies": [token, "k-1"], "env": {"PAGER": "cat"}}, options)

    shown = echo("t-1")
    assert "t-1" not in str(shown) and "k-1" not in str(shown)
    assert (shown["settings"]["model"]["effort"], shown["env"]) == ("low", {"PAGER": "cat"})
    assert shown != echo("t-2")
