"""General-purpose helpers: files, the cache, hashing, processes, keyword options and number formatting."""
