"""File readers, table writers and atomic writes."""
