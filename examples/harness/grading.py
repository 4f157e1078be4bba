def vowels(submission):
    """The share of the reply that is vowels. Any model gets some of it, so there is a gradient from the start."""
    return sum(letter in "aeiou" for letter in submission.reply.lower()) / max(len(submission.reply), 1)
