"""Readers, with a module per family of formats. `topicmix.io.formats` registers them."""
