"""Text preprocessing: cleaning, tokenization, language detection and the vocabulary."""
