"""What an experiment can train."""
