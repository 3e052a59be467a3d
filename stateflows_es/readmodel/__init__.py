"""The read model: the journal, projected into PostgreSQL, and the queries on it."""

NO_DATABASE = (
    "no database is set: set STATEFLOWS_DATABASE_URL, or start one here with `stateflows local up` and "
    '`eval "$(stateflows local env)"`'
)
