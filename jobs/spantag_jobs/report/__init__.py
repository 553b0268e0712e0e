"""The evaluation job: what it reads, and the report that it writes."""
