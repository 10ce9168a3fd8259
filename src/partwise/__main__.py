import sys

from partwise.cli.main import main

sys.exit(main())
