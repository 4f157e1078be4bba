"""The only way from an agent to the model, and the token sequences that it keeps."""
