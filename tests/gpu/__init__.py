"""`make test-gpu`, and the kit that lets it start with no network."""
