"""The read model: the journal, projected into PostgreSQL, and the queries on it."""
