"""A byte-level tokeniser with a ChatML template, so that scripted tests need no download."""

import json

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
MERGES = [("h", "e"), ("l", "l"), ("ll", "o"), ("he", "llo")]


def build(markup=()):
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *(left + right for left, right in MERGES)]
    tokenizer = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, MERGES))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>", "<|endoftext|>"])
    tokenizer.add_tokens(list(markup))
    return tokenizer


TOKENIZER = build()
START, END, SECOND_END = map(TOKENIZER.token_to_id, ["<|im_start|>", "<|im_end|>", "<|endoftext|>"])


def save(folder, template=CHATML, markup=()):
    folder.mkdir(parents=True, exist_ok=True)
    build(markup).save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template, "eos_token": "<|im_end|>"}))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [END, SECOND_END]}))
    return folder


def encode(text):
    return TOKENIZER.encode(text).ids


def decode(ids):
    return TOKENIZER.decode(list(map(int, ids)), skip_special_tokens=False)
