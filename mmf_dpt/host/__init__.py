"""Finds or fetches MMF, makes it run on today's libraries, and launches it."""
