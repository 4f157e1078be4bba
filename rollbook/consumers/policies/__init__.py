"""Weight versions and pauses, agreed on `control` between trainers and engine workers."""
