import sys

from kmcd.cli import main

sys.exit(main())
