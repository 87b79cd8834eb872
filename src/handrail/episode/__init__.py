"""A logged conversation with a site."""
