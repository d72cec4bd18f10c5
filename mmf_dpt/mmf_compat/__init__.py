"""Finds or fetches MMF, and patches it to run on today's libraries."""
