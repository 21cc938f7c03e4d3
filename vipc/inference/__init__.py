"""Free energies, and what derives from them: beliefs, plans and learning."""
