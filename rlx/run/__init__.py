"""The work behind each command, and the one training loop."""
