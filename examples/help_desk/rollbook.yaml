# An agent talks to a simulated customer, and a judge grades the conversation.
# Both need a server with OpenAI's API: `vllm serve Qwen/Qwen3-8B --port 8001`, or a hosted one.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct

sampling: {max_tokens: 64}

models:
  helper:
    name: Qwen/Qwen3-8B
    url: http://127.0.0.1:8001/v1
    # api_key_env: OPENAI_API_KEY

agents:
  clerk:
    system_prompt: You work at a bicycle shop's help desk. Ask for the order's number before you promise anything.
    max_turns: 4
    user:
      model: helper
      prompt: You are a customer who wants {{ metadata.goal }}. Only if you are asked, give the order {{ metadata.order }}.
    reward:
      kind: judge
      model: helper
      rubric: Half of the marks for asking for the order's number, and half for offering {{ metadata.goal }}.
