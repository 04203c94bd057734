"""`python -m posterior_icl`."""

from .cli import main

if __name__ == "__main__":
    main(prog_name="posterior-icl")
