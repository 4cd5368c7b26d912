from kmc.cli import main

raise SystemExit(main())
