from refold.cli.app import main

main()
