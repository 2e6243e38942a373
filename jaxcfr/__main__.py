from jaxcfr.cli.app import main

main()
