import sys

from ebbtide._cli import main

if __name__ == "__main__":
    sys.exit(main())
