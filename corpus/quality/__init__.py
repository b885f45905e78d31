"""The fastText quality classifier and the rules that cut by its score."""
