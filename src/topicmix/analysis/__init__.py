"""`Analysis`: tables computed from a set of documents and a fitted model."""
