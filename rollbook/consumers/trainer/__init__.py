"""The trainer's side: subscribing, collecting, checking what arrives, and tensors."""
