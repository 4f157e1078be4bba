"""Guess a number, with a hint after each wrong guess."""

import random
import re


class Guessing:
    def __init__(self, guesses=4):
        self.left = guesses

    def reset(self, seed, task):
        highest = task.metadata.get("highest", 10)
        self.number = random.Random(seed).randint(1, highest)
        return f"It is between 1 and {highest}. You have {self.left} guesses."

    def step(self, action):
        self.left -= 1
        numbers = re.findall(r"\d{1,9}", action)
        if not numbers:
            return "Reply with a number.", -0.1, self.left == 0
        guess = int(numbers[-1])
        if guess == self.number:
            return "Right!", 1.0, True
        return f"It is {'higher' if self.number > guess else 'lower'} than {guess}. Guess again.", 0.0, self.left == 0
