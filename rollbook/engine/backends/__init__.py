"""Model back ends: token ids in, sampled ids and their logprobs out."""
