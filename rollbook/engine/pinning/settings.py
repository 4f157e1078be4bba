"""The document behind `settings_hash`: what shapes an episode and has no pin of its own.

The recipe is a stored format. Its keys are listed one by one and unset ones are left out, so that a setting that a
later release adds changes no hash. It holds no address, secret or time-out.
"""

from pathlib import PurePath

from rollbook.engine.other_models import wording
from rollbook.engine.tokens.chat_tokenizer import ChatTokenizer
from rollbook.schemas.config import Config
from rollbook.schemas.identity import hidden
from rollbook.schemas.sections.reward import parts_of, recorded_reward


def settings_of(config: Config, name: str, call_format: str, *, is_lexical: bool = False) -> dict[str, object]:
    """`is_lexical` is for a run that was opened when there was no other search."""
    agent, model = config.agents[name], config.model
    assert model is not None
    searches = agent.searches_case or agent.reads_decisions
    uses_our_tools = (agent.tools or agent.service) and not agent.is_program
    mode = "lexical" if is_lexical else config.search.mode or "hybrid"
    rewards = [part.model_copy(update={"name": None, "timeout": None}) for part in parts_of(agent.reward)]
    settings = {
        "format": 1,
        "kind": agent.kind,
        "tool_format": call_format,
        "max_turns": agent.max_turns,
        "search_hits": agent.search_hits if searches else None,
        "search_mode": mode if searches else None,
        "search_model": config.search.model if searches and mode != "lexical" else None,
        "max_output_bytes": int(config.sandbox.max_output_bytes) if uses_our_tools else None,
        "hosts": (config.sandbox.hosts or None) if agent.runs_commands else None,
        "tools": agent.tools if agent.kind == "pi" else None,
        "service": agent.service,
        "embodiment": agent.embodiment and PurePath(agent.embodiment).name,
        "services": agent.services or None,
        "mcp": agent.mcp or None,
        "command": agent.command or None,
        "options": hidden(agent.options),
        "environment": hidden(agent.environment),
        "reward": recorded_reward(rewards),
        "group_reward": agent.group_reward,
        "env": agent.optional_settings().get("env"),
        "user": agent.user and agent.user.model_dump() | {"wording": wording.USER},
        "judge_wording": wording.JUDGE if any(part.kind == "judge" for part in rewards) else None,
        "models": config.models_of(name) or None,
        "context_window": model.context_window,
        "thinking": model.thinking,
        "template_options": model.template_options or None,
    }
    return {key: value for key, value in settings.items() if value is not None}


def tokens_of(tokenizer: ChatTokenizer) -> dict[str, object]:
    """What the model's other files add to `tokenizer.json` and the template."""
    template = tokenizer.template
    used = {
        name: text for name, text in template.variables.items() if name.endswith("_token") and name in template.source
    }
    return {"special_tokens": used, "stop_ids": sorted(tokenizer.stop_ids)}
