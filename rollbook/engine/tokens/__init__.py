"""Between messages and token ids: a model's template and tokeniser."""
