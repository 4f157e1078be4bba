"""How an engine worker runs, stops, hands over and resumes the attempts at an episode."""
