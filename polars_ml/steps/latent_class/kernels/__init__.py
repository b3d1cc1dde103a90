"""The latent-class multinomial logit: its likelihood, and how its maximum is found."""
