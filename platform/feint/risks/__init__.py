"""How often a policy fails by chance. The name is plural because `feint.risk` is the command's function."""
