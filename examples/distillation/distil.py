"""Trains a tiny student on a finished run's top logprobs: python distil.py RUN"""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import rollbook

VOCABULARY = 49152  # the teacher's

torch.manual_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
student = LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, **sizes))
optimizer = torch.optim.Adam(student.parameters(), lr=1e-2)


def divergence(tensors):
    """From the teacher, whose likeliest tokens are scaled to sum to 1. The mean over the sampled tokens."""
    hidden = student.model(tensors["input_ids"], tensors["attention_mask"]).last_hidden_state[:, :-1]
    sampled = tensors["loss_mask"][:, 1:] == 1
    ours = student.lm_head(hidden[sampled]).log_softmax(-1).gather(-1, tensors["top_ids"][:, 1:][sampled])
    teachers = tensors["top_logprobs"][:, 1:][sampled].log_softmax(-1)
    return (teachers.exp() * (teachers - ours)).sum() / sampled.sum().clamp(min=1)


with rollbook.connect("rollbook.yaml") as book:
    batches = book.subscribe(sys.argv[1], group="student", groups_per_batch=4)
    for batch in batches:
        tensors = batch.to_torch()
        for step in range(10):
            optimizer.zero_grad()
            (loss := divergence(tensors)).backward()
            optimizer.step()
            print(f"batch {batch.index}, step {step}: divergence {loss.item():.3f}")
        batches.commit(batch, metrics={"divergence": loss.item()})
