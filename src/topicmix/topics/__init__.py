"""The user-facing topics of a fitted model: rankings, names, hierarchy, edits and coherence."""
