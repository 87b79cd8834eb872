"""What a project's own tests say about a patch."""
