"""What a task and its run bring to the pins. A light install can tell all of it."""

import json
from collections.abc import Iterable
from functools import lru_cache

from rollbook.engine.gateway.conversation import Message, from_chat, with_system_prompt
from rollbook.pins.approved import Claim
from rollbook.pins.polar_reading import names_skill, object_at
from rollbook.schemas.events import Task
from rollbook.schemas.sections.agent import AgentConfig


def messages_of(task: Task) -> list[Message]:
    prompt = json.loads(task.messages_json)  # a foreign producer's may be bare text, as in a row
    return [Message("user", prompt)] if isinstance(prompt, str) else from_chat(prompt)


def system_claims(agent: AgentConfig, task: Iterable[Message] = ()) -> list[Claim]:
    """Of the system messages that the agent is handed. Having none counts as an empty one."""
    texts = [
        message.content for message in with_system_prompt(agent.system_prompt, [*task]) if message.role == "system"
    ]
    return [Claim.of_text("system_prompt_hash", text) for text in dict.fromkeys(texts or [""])]


def has_own_system_prompt(task: Task) -> bool:
    return any(message.role == "system" for message in messages_of(task))


def skill_of(task: Task) -> tuple[str, Claim | None]:
    """The prompt's source, and its card if it has one."""
    source = object_at(json.loads(task.metadata_json)).get("prompt_source")
    if not names_skill(source):
        return "free", None
    return str(source), Claim.of_text("skill_card_hash", messages_of(task)[-1].content)


def corpus_of(task: Task, config_json: str) -> str | None:
    """The hash of the corpus that its pages belong to. `config_json` is its run's record."""
    return None if task.case_id is None else task.corpus_hash or _recorded_corpus(config_json)


@lru_cache(128)
def _recorded_corpus(config_json: str) -> str | None:
    found = json.loads(config_json).get("corpus_hash")
    return found if isinstance(found, str) else None
