"""Real chat templates, as the trl package ships them, and how each family's models write a turn."""

import json
from dataclasses import dataclass
from importlib.metadata import distribution

from tests.support import tiny_tokenizer


def _bare(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _hermes(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


def _qwen_xml(name, arguments):
    body = "".join(f"<parameter={key}>\n{_bare(value)}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{body}</function>\n</tool_call>"


def _glm(name, arguments, gap="\n"):
    body = "".join(f"<arg_key>{k}</arg_key>{gap}<arg_value>{_bare(v)}</arg_value>{gap}" for k, v in arguments.items())
    return f"<tool_call>{name}{gap}{body}</tool_call>"


def _llama(name, arguments):
    return json.dumps({"name": name, "parameters": arguments}, ensure_ascii=False)


def _harmony(name, arguments):
    return f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{json.dumps(arguments)}"


@dataclass(frozen=True)
class Family:
    template: str
    call_format: str | None
    write_call: object
    special: tuple
    end_of_answer: str
    end_of_call: str
    thought: str | None = None  # with {} for the thinking, where the model can think
    several_calls: bool = True

    @property
    def source(self):
        return distribution("trl").locate_file(f"trl/chat_templates/{self.template}.jinja").read_text()

    def say(self, text="", calls=(), thought=""):
        """A whole turn, with the token that ends it."""
        written = "\n".join(self.write_call(*call) for call in calls)
        if self.call_format == "harmony":
            channel = "commentary" if calls else "final"
            text = f"<|channel|>{channel}<|message|>{text}" if text or not calls else ""
            written = "<|end|><|start|>assistant".join(filter(None, [text, written]))
        else:
            written = "\n".join(filter(None, [text, written]))
        ending = self.end_of_call if calls else self.end_of_answer
        return (self.thought.format(thought) if thought else "") + written + ending

    def extend(self, tokenizer):
        tokenizer.add_special_tokens(list(self.special))
        tokenizer.add_tokens([token for token in MARKUP if token in self.source])
        return tokenizer

    def save(self, folder, tokenizer=None):
        """Gives the tokeniser, by default the tiny one, with the family's own tokens added."""
        tokenizer = self.extend(tokenizer or tiny_tokenizer.build())
        tiny_tokenizer.save(folder)
        tokenizer.save(str(folder / "tokenizer.json"))
        settings = {"chat_template": self.source, "eos_token": self.end_of_answer, "bos_token": "<|begin_of_text|>"}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        (folder / "generation_config.json").write_text("{}")
        return tokenizer


MARKUP = [
    f"<{slash}{tag}>" for tag in ("think", "tool_call", "tool_response", "arg_key", "arg_value") for slash in ("", "/")
]
_CHATML = ("<|im_start|>", "<|im_end|>"), "<|im_end|>", "<|im_end|>"
_LLAMA = (
    ("<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|eom_id|>", "<|python_tag|>"),
    "<|eot_id|>",
    "<|eot_id|>",
)
_GLM = ("[gMASK]", "<sop>", "<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"), "<|user|>", "<|observation|>"
_HARMONY = ("<|start|>", "<|end|>", "<|message|>", "<|channel|>", "<|constrain|>", "<|return|>", "<|call|>")

FAMILIES = {
    family.template: family
    for family in [
        Family("qwen3", "hermes", _hermes, *_CHATML, "<think>\n{}\n</think>\n\n"),
        Family("qwen3_instruct_2507", "hermes", _hermes, *_CHATML),
        Family("qwen3_5_think", "qwen-xml", _qwen_xml, *_CHATML, "{}\n</think>\n\n"),
        Family("qwen3_coder", "qwen-xml", _qwen_xml, *_CHATML),
        Family("llama3", None, _hermes, *_LLAMA),
        Family("llama3_1", "llama", _llama, *_LLAMA, several_calls=False),
        Family("llama3_2", "llama", _llama, *_LLAMA, several_calls=False),
        Family("glm4moe", "glm", _glm, *_GLM, "\n<think>{}</think>\n"),
        Family("glm4_7", "glm", lambda name, arguments: _glm(name, arguments, ""), *_GLM, "{}</think>"),
        Family(
            *("gptoss", "harmony", _harmony, _HARMONY, "<|return|>", "<|call|>"),
            thought="<|channel|>analysis<|message|>{}<|end|><|start|>assistant",
            several_calls=False,
        ),
        Family("smollm2", None, _hermes, *_CHATML),
    ]
}
# Each template with `model.thinking`, on and off where it has the switch.
SETUPS = [
    *((name, True if family.thought else None) for name, family in FAMILIES.items()),
    *((name, False) for name, family in FAMILIES.items() if family.thought and name != "gptoss"),
]
