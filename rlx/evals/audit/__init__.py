"""How a reward can be gamed. docs/reward-models.md has each check's rule."""
