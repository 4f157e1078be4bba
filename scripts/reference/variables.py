"""The environment variables of the configuration's page. A test holds them to the source."""

READ = {
    "ROLLBOOK_PINS_PATH GSJ_PINS_PATH": "The pins file. They go before `pins`, and after `--pins`.",
    "ROLLBOOK_RECEIVER_TOKEN": "What Polar must send the receiver, unless `receiver.token_env` names another.",
    "ROLLBOOK_GIT_TOKEN GSJ_FORGEJO_TOKEN_OWNER": "The git host's token. `OWNER` is in capitals, with `_` for `-`.",
    "GIT_SSL_CAINFO": "The authorities to trust for the git host, by git and by its API alike.",
    "ROLLBOOK_MCP_SECRET GSJ_MCP_TOKEN_SECRET": "Signs the MCP service's tokens. By default a file under `home` does.",
    "VLLM_API_KEY": "The key for `model.urls`, unless `model.api_key_env` names another.",
    "CUDA_VISIBLE_DEVICES": "The GPUs that launched servers and services may use.",
    "http_proxy https_proxy no_proxy": "The worker's own way to `sandbox.hosts`. Also in capitals.",
    "JAVA_HOME": "The Java that runs the local broker. By default the one on the `PATH`.",
    "KAFKA_HOME": "An unpacked Kafka 4 for the local broker. By default Maven fetches one.",
    "XDG_CACHE_HOME": "Where that is kept, under `rollbook/`. By default `~/.cache`.",
    "NO_COLOR": "Turns colour off.",
}

GIVEN = {
    "OPENAI_BASE_URL OPENAI_API_BASE": "The gateway, with `/v1`.",
    "ANTHROPIC_BASE_URL ANTHROPIC_API_BASE ROLLBOOK_GATEWAY_URL": "The gateway. The port differs between episodes.",
    "OPENAI_API_KEY ANTHROPIC_API_KEY ROLLBOOK_GATEWAY_KEY": "The episode's key, which dies when the program stops.",
    "OPENAI_MODEL ANTHROPIC_MODEL ROLLBOOK_MODEL": "`model.name`.",
    "ROLLBOOK_CONTEXT_WINDOW ROLLBOOK_MAX_TOKENS": "Tokens in a conversation, and in a turn.",
    "ROLLBOOK_MESSAGES_FILE": "The path of the whole task, as a JSON list of chat messages.",
    "ROLLBOOK_TOOLS_FILE": "The path of the row's own tools, as a JSON list in Chat Completions' shape.",
    "ROLLBOOK_SYSTEM_PROMPT": "`system_prompt`, then the task's own system message.",
    "ROLLBOOK_PROMPT ROLLBOOK_PROMPT_FILE": "The rest of the task as text, and the path of that text.",
    "ROLLBOOK_MCP_URL ROLLBOOK_MCP_SOCKET ROLLBOOK_MCP_TOKEN": (
        "With `mcp` and a case: the MCP service, its Unix socket and its bearer token. `bash` gets the last two."
    ),
}
