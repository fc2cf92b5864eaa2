"""``python -m sateen``, the same as the ``sateen`` command."""

import sys

from sateen.cli import main

if __name__ == "__main__":
    sys.exit(main())
