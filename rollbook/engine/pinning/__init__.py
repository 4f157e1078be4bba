"""What episodes are sampled under, as the hashes that pins approve."""
