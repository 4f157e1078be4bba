PENALTY = 0.5


def whole_sentences(submission):
    """A score for each of the agent's turns."""
    return [turn["content"].rstrip().endswith((".", "!", "?")) for turn in submission.turns]


def shorter_is_better(episodes):
    """The longest of a task's episodes loses PENALTY, and the shortest nothing."""
    shortest = min(episode.sampled_tokens for episode in episodes)
    spread = max(episode.sampled_tokens for episode in episodes) - shortest or 1
    return [episode.reward - PENALTY * (episode.sampled_tokens - shortest) / spread for episode in episodes]
