from streamnb.consumers.cli.app import main

main()
