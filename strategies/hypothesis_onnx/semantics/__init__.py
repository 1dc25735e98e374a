"""What a model's inputs and their axes mean: roles, the batch, masks, and state that is passed from call to call."""
