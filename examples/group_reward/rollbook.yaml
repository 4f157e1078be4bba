# rollbook run tasks.jsonl --run first
# Then change a number in grading.py or a weight here, and: rollbook regrade first
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
sampling: {temperature: 1.0, max_tokens: 48}
agents:
  answerer:
    reward:
      - contains
      - {kind: grading:whole_sentences, per: turn, weight: 0.1}
    group_reward: grading:shorter_is_better
