"""Weight initialization, update rules, and the base classes of the transformers."""
