"""``python -m folkrec``."""

from folkrec.cli import main

if __name__ == "__main__":
    main()
