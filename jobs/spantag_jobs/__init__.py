"""The `spantag` command line."""
