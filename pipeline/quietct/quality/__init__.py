"""How good a result is: scores, physicists' measures, self-checks, and the pages that show them."""
