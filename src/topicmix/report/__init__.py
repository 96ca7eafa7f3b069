"""The HTML report, its charts, and the edit files that it saves."""
