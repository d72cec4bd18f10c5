"""Reading and caching files: hub models, pickles, JSON streams, Arrow tables and the cache."""
