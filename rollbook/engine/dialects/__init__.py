"""The gateway over HTTP, in the three chat APIs that agents speak."""
