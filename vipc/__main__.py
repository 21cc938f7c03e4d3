"""`python -m vipc` is the `vipc` command."""

from vipc.cli import main

if __name__ == "__main__":
    main()
