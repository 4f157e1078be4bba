import random
from pathlib import Path

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from rollbook.engine.backends.model_files import ModelFiles
from rollbook.engine.tokens import word_cache
from rollbook.engine.tokens.word_cache import PATTERNS, WordCache

PARTS = [
    *[" "] * 12, "  ", "    ", "\n", "\r\n", "\n\n", "\t", " \n ", "\u00a0", "\u2003", "\u2000", "\x1c", "\x85",
    "\u180e", "/", "(", "){", "-", "<|im_end|>", "<|im", "<é>",
    "the", "The", "HTTP", "don't", "'s", "'", "I'LL", "_", "x_1", "1", "12345", "²", "٣", ".", "...",
    "é", "e\u0301", "\u0301", "ß", "漢字", "한", "\u1112\u1161", "🙂", "\x00", "\x04", "\ufeff", "Ġ",
]  # fmt: skip


def texts(count, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(PARTS, k=rng.randrange(40))) for _ in range(count)]


def byte_level(**settings):
    return pre_tokenizers.ByteLevel(**{"add_prefix_space": False} | settings)


def cutting(pattern, behaviour="isolated", invert=False):
    return pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(pattern), behaviour, invert), byte_level(use_regex=False)]
    )


def trained(pre_tokenizer, normalizer=None):
    """Its merges are learnt from uncut text, so any cut in another place would show."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = byte_level(use_regex=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=1500, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts(500, seed=1), trainer)
    tokenizer.pre_tokenizer, tokenizer.normalizer = pre_tokenizer, normalizer
    tokenizer.add_special_tokens(["<|im_end|>"])
    tokenizer.add_tokens(["<é>", "<漢>"])
    return tokenizer


def cache_of(tokenizer, asked=None):
    def encode(text):
        if asked is not None:
            asked.append(text)
        return tokenizer.encode(text, add_special_tokens=False).ids

    return WordCache.of(tokenizer, encode)


def assert_agrees(tokenizer, samples):
    cache, rng = cache_of(tokenizer), random.Random(0)
    for text in samples:
        assert cache.encode(text).tolist() == tokenizer.encode(text, add_special_tokens=False).ids, repr(text)
        ids = [rng.randrange(rng.choice([300, tokenizer.get_vocab_size() + 3])) for _ in range(rng.randrange(12))]
        assert cache.decode(ids) == tokenizer.decode(ids, skip_special_tokens=False), ids
    every = range(tokenizer.get_vocab_size())
    assert cache.decode(every) == tokenizer.decode([*every], skip_special_tokens=False)


CUTTERS = {
    "GPT-2": byte_level,
    "digits": lambda: pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), byte_level()]),
    "inverted": lambda: cutting(PATTERNS["Llama 3, GLM"], "removed", invert=True),
    **{name: lambda pattern=pattern: cutting(pattern) for name, pattern in PATTERNS.items()},
}


@pytest.mark.parametrize("normalizer", [None, normalizers.NFC()], ids=["plain", "NFC"])
@pytest.mark.parametrize("cutter", CUTTERS)
def test_ids_and_texts_are_the_tokenisers_own(cutter, normalizer):
    assert_agrees(trained(CUTTERS[cutter](), normalizer), texts(1200))


@pytest.mark.model
def test_the_real_tokeniser_agrees_on_code_and_on_odd_text():
    tokenizer = Tokenizer.from_buffer(ModelFiles("HuggingFaceTB/SmolLM2-135M-Instruct").data("tokenizer.json"))
    code = [path.read_text() for path in sorted(Path(word_cache.__file__).parents[1].glob("t*/*.py"))]
    assert_agrees(tokenizer, code + texts(2000))


def test_a_known_word_is_not_tokenised_again():
    cache = cache_of(trained(byte_level()), asked := [])
    cache.encode("Say the word, the word")
    cache.encode("Now the word, then stop")
    assert asked == [" the word, word", "Say", " then stop", "Now"]


def test_it_holds_a_bounded_number_of_short_words(monkeypatch):
    monkeypatch.setattr(word_cache, "_MOST_WORDS", 20)
    cache = cache_of(tokenizer := trained(byte_level()))
    for number in range(200):
        text = f"a w{number} {'x' * 500} the"
        assert cache.encode(text).tolist() == tokenizer.encode(text).ids
    assert 0 < len(cache._ids) <= 22
    assert max(map(len, cache._ids)) < 500


@pytest.mark.parametrize(
    "change",
    [
        lambda tokenizer: setattr(tokenizer, "pre_tokenizer", byte_level(use_regex=False)),
        lambda tokenizer: setattr(tokenizer, "pre_tokenizer", byte_level(add_prefix_space=True)),
        lambda tokenizer: setattr(tokenizer, "pre_tokenizer", cutting(r"\w+ \w+")),
        lambda tokenizer: setattr(tokenizer, "pre_tokenizer", cutting(PATTERNS["gpt-oss"], "merged_with_next")),
        lambda tokenizer: setattr(tokenizer, "pre_tokenizer", pre_tokenizers.Metaspace()),
        lambda tokenizer: setattr(tokenizer, "pre_tokenizer", None),
        lambda tokenizer: setattr(tokenizer, "normalizer", normalizers.Strip()),
        lambda tokenizer: setattr(tokenizer, "decoder", decoders.Metaspace()),
        lambda tokenizer: setattr(tokenizer.model, "dropout", 0.1),
        lambda tokenizer: tokenizer.add_tokens(["two words"]),
        lambda tokenizer: tokenizer.add_tokens([AddedToken("<eats>", rstrip=True)]),
    ],
)
def test_any_other_tokeniser_goes_without(change):
    change(tokenizer := trained(byte_level()))
    assert cache_of(tokenizer) is None
