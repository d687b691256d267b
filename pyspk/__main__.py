from pyspk.cli.main import main

main()
