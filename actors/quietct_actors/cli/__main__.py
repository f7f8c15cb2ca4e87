"""`python -m quietct_actors.cli`, for where the `quietct` script is not on PATH."""

from quietct_actors.cli import main

if __name__ == "__main__":
    main(prog_name="quietct")
