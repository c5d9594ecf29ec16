"""query.py SQL...: prints the one value that DuckDB gives for each query."""

import sys

import duckdb

for query in sys.argv[1:]:
    print(duckdb.sql(query).fetchall()[0][0])
