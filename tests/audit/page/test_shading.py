"""Tokens become the text that they spell, whatever the tokeniser, and each keeps its own logprob."""

import random
from functools import partial

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from rollbook.audit.page.pieces import pieces_of
from rollbook.audit.page.shading import shaded
from tests.support import events, tiny_tokenizer
from tests.support.pages import having, text_of, tree_of

WORDS = ["hello", " the", " ferry", "é", " naïve", "日本語", "語の", "🦀", "👩🏽", "\n", " ", "Ωμέγα", "\ufffd", "<b>"]


def _text(seed, words=60):
    return "x" + "".join(random.Random(seed).choices(WORDS, k=words))


def _merged_bytes():
    """Few merges, so that tokens end in the middle of one character and begin in the middle of another."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False, use_regex=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=275, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    tokenizer.train_from_iterator([_text(0), "日本語の" * 99], trainer)
    return tokenizer


def _byte_fallback():
    """As Llama 2's, Mistral's and Gemma's."""
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), *"▁abcdefghilmnortvxy", "▁t"]
    tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, [("▁", "t")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


@pytest.fixture(params=[tiny_tokenizer.build, _merged_bytes, _byte_fallback])
def tokenizer(request):
    return request.param()


def decoder(tokenizer):
    return partial(tokenizer.decode, skip_special_tokens=False)


def test_every_piece_is_the_text_of_its_own_tokens(tokenizer):
    for seed in range(20):
        text = _text(seed).replace("\ufffd", "")
        encoding = tokenizer.encode(text)
        pieces = [*pieces_of(encoding.ids, 0, len(encoding), decoder(tokenizer))]
        assert "".join(piece.text for piece in pieces) == text
        assert [piece.start for piece in pieces[1:]] == [piece.end for piece in pieces[:-1]]
        for start, end, spelt in pieces[1:]:
            assert spelt == text[encoding.offsets[start][0] : encoding.offsets[end - 1][1]]


def test_a_cut_anywhere_breaks_no_character(tokenizer):
    text = "x" + "日本語の🦀é" * 12
    ids = tokenizer.encode(text).ids
    for start in range(len(ids) - 30):
        spelt = "".join(piece.text for piece in pieces_of(ids, start, start + 30, decoder(tokenizer)))
        assert spelt and spelt in text


def test_any_ids_give_what_the_tokeniser_gives(tokenizer):
    for seed in range(40):
        ids = random.Random(seed).choices(range(tokenizer.get_vocab_size() + 9), k=80)
        pieces = [*pieces_of(ids, 0, len(ids), decoder(tokenizer))]
        assert "".join(piece.text for piece in pieces) == decoder(tokenizer)(ids)
        assert sum(piece.end - piece.start for piece in pieces) == len(ids)


def trace_of(prompt, *turns):
    """Turns are sampled and given in turn. Token N of the response has the logprob -N / 8."""
    parts = [tiny_tokenizer.encode(turn) if isinstance(turn, str) else turn for turn in turns]
    mask = np.repeat([1 - number % 2 for number in range(len(parts))], [*map(len, parts)])
    arrays = {"response_ids": np.concatenate(parts), "loss_mask": mask}
    return events.trace(
        prompt_ids=tiny_tokenizer.encode(prompt), response_logprobs=-np.arange(len(mask)) / 8 * mask, **arrays
    )


def shown(trace, most=1000, decode=tiny_tokenizer.decode):
    return tree_of(shaded(trace, decode, most).html)


def tokens_in(tree):
    return [(text_of(span), span.get("title"), span.get("class")) for span in tree.findall(".//span[@title]")]


def test_only_trained_tokens_are_shaded_and_a_split_character_by_its_least_likely_token():
    tree = shown(trace_of("Q: ", "a語", " tool ", "\nb"))
    assert text_of(tree) == "Q: a語 tool \nb"
    assert tokens_in(tree) == [
        ("a", "0", "s0"),
        ("語", "-0.125, -0.25, -0.375", "s2"),
        ("\n", "-1.25", "s4 nl"),
        ("b", "-1.375", "s4"),
    ]


def test_what_is_no_logprob_or_no_token_is_not_passed_off_as_one():
    trace = trace_of("", [*tiny_tokenizer.encode("abc"), 70_000])
    spoilt = trace.model_copy(update={"response_logprobs": np.array([np.nan, 0.5, -np.inf, -9999])})
    expected = [("a", "nan", "unsound"), ("b", "0.5", "unsound"), ("c", "-inf", "unsound"), ("70000", "-9999", "s6 id")]
    assert tokens_in(shown(spoilt)) == expected
    assert [text for text, *_ in tokens_in(shown(trace_of("", [-1, 5])))] == ["-1", "5"]
    assert tokens_in(shown(trace.model_copy(update={"loss_mask": np.ones(3)}))) == []


@pytest.mark.parametrize("most", [0, 1, 7, 100])
def test_a_long_trace_keeps_its_ends_and_accounts_for_every_token(most):
    tree = shown(trace_of("P" * 900 + "?", "A" + "a" * 500, "t" * 3000, "b" * 500 + "Z"), most)
    gaps = [text_of(gap) for gap in having(tree, "gap")]
    trained = "".join(text for text, *_ in tokens_in(tree))
    assert trained == ("A" + "a" * 500)[: most // 2] + ("Z" + "b" * 500)[: most // 2][::-1]
    left_out = sum(int(gap.split()[0].replace(",", "")) for gap in gaps)
    assert left_out + len(text_of(tree)) - len("".join(gaps)) == 901 + 501 + 3000 + 501
