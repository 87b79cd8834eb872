"""Checks the work of Claude Code or Codex, as a hook of theirs."""
