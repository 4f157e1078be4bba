"""Task rows: the native one, other systems' shapes, and the parts that a row may bring."""
