from densecue.cli import main

raise SystemExit(main())
