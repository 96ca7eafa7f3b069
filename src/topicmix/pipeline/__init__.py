"""`TopicModel` and its steps: preprocess, select, fit, predict, update, edit and serialize."""
