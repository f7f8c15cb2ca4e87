"""How good a result is: scores, physicists' measures and self-checks."""
