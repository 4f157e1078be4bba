"""Episodes in which a model's programs drive a robot that an evaluator owns."""
