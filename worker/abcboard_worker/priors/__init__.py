"""Joint priors, as maps from a latent space."""
