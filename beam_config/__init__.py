"""How each Beam runner is set up."""
