"""The topics as Parquet segments, served through DuckDB views."""
