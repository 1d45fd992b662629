"""For `torchrun -m lasvad.pipeline train ...`."""

from .cli import main

if __name__ == "__main__":
    main()
