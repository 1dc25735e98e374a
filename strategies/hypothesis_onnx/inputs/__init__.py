"""What a model may be fed: the space, recipes, arrays, samples and the Hypothesis strategies."""
