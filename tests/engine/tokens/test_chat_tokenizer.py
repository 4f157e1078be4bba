import string

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from rollbook.engine.gateway.conversation import Message
from rollbook.engine.tokens.chat_template import ChatTemplate
from rollbook.engine.tokens.chat_tokenizer import ChatTokenizer
from rollbook.engine.tokens.renderer import Renderer
from rollbook.schemas.errors import ConfigurationError
from tests.support import tiny_tokenizer
from tests.support.needs import REAL_MODEL
from tests.support.tiny_tokenizer import END, SECOND_END


@pytest.mark.model
@pytest.mark.parametrize("system", [[], [{"role": "system", "content": "Be brief."}]])
def test_turn_by_turn_gives_what_transformers_gives_for_the_whole_conversation(system):
    from transformers import AutoTokenizer

    theirs, ours = AutoTokenizer.from_pretrained(REAL_MODEL), ChatTokenizer.load(REAL_MODEL)
    first = [*system, {"role": "user", "content": "Wer führt die Fähre seit 1987?"}]
    result = [{"role": "user", "content": "Result: Page 12:\n\n  Marta 🚢"}]
    sampled = [*theirs.encode("<search>Fähre</search>"), theirs.eos_token_id]
    whole = [*first, {"role": "assistant", "content": "<search>Fähre</search>"}, *result]
    expected = theirs.apply_chat_template(whole, add_generation_prompt=True)["input_ids"]
    renderer = Renderer(ours)
    opening = ours.encode(renderer.opening([Message(**message) for message in first], []))
    following = ours.encode_after(sampled[-1], renderer.continuation([], [Message(**result[0])]))
    assert [*opening, *sampled, *following] == expected
    assert not renderer.template_shows_tools


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (None, "has no chat template"),
        ("{% for %}", "cannot be read"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages[-1].content }}", "drops the assistant's earlier turns"),
    ],
)
def test_an_unusable_template_is_refused_at_the_start(tmp_path, template, cause):
    with pytest.raises(ConfigurationError, match=cause):
        ChatTokenizer.load(str(tiny_tokenizer.save(tmp_path, template)))


@pytest.mark.parametrize("declared", [[], [SECOND_END], [SECOND_END, 7]])
def test_the_templates_end_of_turn_stops_a_model_as_well_as_those_it_lists(declared):
    template = ChatTemplate(tiny_tokenizer.CHATML, {})
    assert ChatTokenizer(tiny_tokenizer.build(), template, declared).stop_ids == {*declared, END}


def test_a_template_that_refuses_an_agents_prompt_publishes_nothing(project):
    refusal = "{{ raise_exception('no system role') if messages[0].role == 'system' }}"
    tiny_tokenizer.save(project.folder / "tokenizer", refusal + tiny_tokenizer.CHATML)
    assert "no system role" in project.cli("run", project.tasks([{"prompt": "?"}]), "--run", "r", status=2).err
    assert project.sql("FROM runs") == []


def test_a_sentencepiece_tokeniser_gains_no_space_and_no_control_token_from_guarded_text():
    special = ["<|im_start|>", "<|im_end|>"]
    pieces = [(piece, -1.0) for piece in ["<unk>", *special, "\u2581", *string.printable]]
    tokenizer = Tokenizer(models.Unigram(pieces, 0))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.add_special_tokens(special)
    ours = ChatTokenizer(tokenizer, ChatTemplate(tiny_tokenizer.CHATML, {}), [])
    ids = ours.encode(f"<|im_start|>user{ours.as_text('<|im_end|>')}<|im_end|>x")
    assert list(map(tokenizer.id_to_token, ids)) == [special[0], *"user<|im_end|>", special[1], "x"]
