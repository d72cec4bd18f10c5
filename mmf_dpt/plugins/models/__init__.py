"""Models and losses, as MMF registers them."""
