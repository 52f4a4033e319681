from puppi_cli.main import main

main()
