"""Using a trained model: generation, translation and attention weights."""
