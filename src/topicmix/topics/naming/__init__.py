"""Names for topics and themes, from phrases in the documents or from a language model."""
