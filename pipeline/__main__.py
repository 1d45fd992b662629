"""For `torchrun -m lasvad.pipeline train ...`."""

from .cli.commands import main

if __name__ == "__main__":
    main()
