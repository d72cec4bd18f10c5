"""Pictures of why a model answered, and the page that compares runs."""
